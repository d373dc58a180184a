"""Chooses the CUDA compiler: the user's own, else NVIDIA's from PyPI.

CMake runs this file and reads the path that it prints.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST_RELEASE = (12, 5)

# Naming nvidia-cuda-nvcc directly would pull in an NVVM of another release.
PYPI_COMPILER = "cuda-toolkit[nvcc,cccl]==13.0.*"


def is_recent_enough(nvcc: str) -> bool:
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", banner)
    return release is not None and (int(release[1]), int(release[2])) >= OLDEST_RELEASE


def users_nvcc() -> str | None:
    """CUDACXX is taken at its word; a compiler that is merely lying around must be recent."""
    if named := os.environ.get("CUDACXX"):
        return shutil.which(named) or named
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [f"{home}/bin/nvcc" for home in homes if home] + ["nvcc", "/usr/local/cuda/bin/nvcc"]
    found = filter(None, map(shutil.which, places))
    return next(filter(is_recent_enough, found), None)


def pypi_nvcc() -> str | None:
    places = (Path(folder, "nvidia/cu13/bin/nvcc") for folder in sys.path)
    return next((str(place) for place in places if place.is_file()), None)


if __name__ == "__main__":
    print(users_nvcc() or pypi_nvcc() or "")
