"""Unpacking what `fetch` wrote, and keeping what the peers compile."""

import lzma
import os
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import torch
from filelock import FileLock

# Humming keys its compile cache on its headers' paths and times, so both are fixed.
SCRATCH = Path(tempfile.gettempdir()) / f"mixgemm-peers-{os.getuid()}"
HEADER_TIME = 1e9
COMPILED = SCRATCH / "compiled"
ARCHIVE = "compiled_peers.tar.xz"
EXTRAS = SCRATCH / "extras"
_VLLM = SCRATCH / "vllm_kernels.so"


def make_scratch() -> None:
    SCRATCH.mkdir(mode=0o700, exist_ok=True)
    if SCRATCH.stat().st_uid != os.getuid():
        raise PermissionError(f"{SCRATCH} belongs to another user; set TMPDIR to your own folder")
    COMPILED.mkdir(exist_ok=True)


def unpack(folder: Path) -> None:
    """Makes Humming importable. Does not touch the GPU, so the caller may still fork."""
    wheel = next(folder.glob("humming*.whl"), None)
    if wheel is None:
        raise FileNotFoundError(f"no peers in {folder}: run `python -m bench fetch {folder}`")
    make_scratch()
    with FileLock(SCRATCH / "lock"):
        if not _VLLM.exists():
            with zipfile.ZipFile(wheel) as contents:
                contents.extractall(SCRATCH)
            for path in (SCRATCH / "humming").rglob("*"):
                path.chmod(0o755)
                os.utime(path, (HEADER_TIME, HEADER_TIME))
            partial = _VLLM.with_suffix(".partial")
            partial.write_bytes(lzma.decompress((folder / "vllm_kernels.so.xz").read_bytes()))
            partial.replace(_VLLM)
        if (folder / ARCHIVE).exists():
            with tarfile.open(folder / ARCHIVE) as archive:
                missing = [file for file in archive if not (COMPILED / file.name).exists()]
                archive.extractall(COMPILED, missing, filter="data")
    os.environ["HUMMING_CACHE_DIR"] = str(COMPILED)
    sys.path.insert(0, str(SCRATCH))


def unpack_extras(folder: Path) -> None:
    """As `unpack`, and adds what the peers of the other formats and of experts need."""
    unpack(folder)
    with FileLock(SCRATCH / "lock"):
        if not EXTRAS.exists():
            partial = EXTRAS.with_suffix(".partial")
            with tarfile.open(folder / "vllm_extras.tar.xz") as archive:
                archive.extractall(partial, filter="data")
            partial.replace(EXTRAS)
    sys.path.insert(0, str(EXTRAS))
    # The driver compiles Marlin's kernels for experts, which ship as sm_80 PTX.
    os.environ["CUDA_CACHE_PATH"] = str(SCRATCH / "driver_cache")
    os.environ["TRITON_CACHE_DIR"] = str(SCRATCH / "triton_cache")
    os.environ["DG_JIT_CACHE_DIR"] = str(SCRATCH / "deep_gemm_cache")


def load_vllm() -> None:
    torch.ops.load_library(str(_VLLM))


def load_extras() -> None:
    load_vllm()
    torch.ops.load_library(str(EXTRAS / "_moe_C_stable_libtorch.abi3.so"))


def install(folder: Path) -> None:
    """Makes the grid's peers callable."""
    unpack(folder)
    load_vllm()


def save_compiled(folder: Path) -> int:
    """Writes the archive that, placed beside the wheels, spares a later run the compiling."""
    files = [*COMPILED.glob("*/kernel.cubin"), *COMPILED.glob("floor-*.so")]
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / ARCHIVE, "w:xz", preset=2) as archive:
        for file in files:
            archive.add(file, file.relative_to(COMPILED))
    return len(files)
