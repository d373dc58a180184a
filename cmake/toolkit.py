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


def builds_kernels() -> bool:
    switched_off = os.environ.get("MIXGEMM_CUDA", "").lower() in ("off", "no", "false", "0")
    return sys.platform == "linux" and not switched_off


def release_of(nvcc: str) -> tuple[int, ...]:
    """Empty if the program does not say."""
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", banner)
    return tuple(map(int, release.groups())) if release else ()


def users_nvcc() -> str | None:
    """CUDACXX is taken at its word; a compiler that is merely lying around must be recent."""
    if named := os.environ.get("CUDACXX"):
        return shutil.which(named) or named
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [f"{home}/bin/nvcc" for home in homes if home] + ["nvcc", "/usr/local/cuda/bin/nvcc"]
    found = filter(None, map(shutil.which, places))
    return next((nvcc for nvcc in found if release_of(nvcc) >= OLDEST_RELEASE), None)


def pypi_nvcc() -> str | None:
    places = (Path(folder, "nvidia/cu13/bin/nvcc") for folder in sys.path)
    return next((str(place) for place in places if place.is_file()), None)


if __name__ == "__main__":
    print(users_nvcc() or pypi_nvcc() or "")
