"""Makes `mixgemm._native` and NVRTC the stand-ins beside this file, in any Python that starts.

A start-up hook, unlike a fixture, also reaches pytest's workers and the commands that tests run.
"""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


class EmulatedModuleFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ("mixgemm._native", "mixgemm.compiler.nvrtc"):
            return PathFinder.find_spec(name, [str(Path(__file__).parent)])
        return None


sys.meta_path.insert(0, EmulatedModuleFinder)
