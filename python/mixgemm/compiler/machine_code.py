"""From a kernel of the catalog to its machine code, through the cache."""

import hashlib
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cache as memoized
from pathlib import Path

from mixgemm.arrays import native
from mixgemm.catalog.kernels import Kernel
from mixgemm.catalog.source import OPTIONS, source_of
from mixgemm.compiler import cache
from mixgemm.compiler.nvrtc import Compiler

_DEVICE_LAYERS = ("core", "arch", "warp", "format", "threadblock", "kernel")
_DEFAULT_CUDA_MAJOR = 13


@memoized
def compiler() -> Compiler:
    """For the version of CUDA that the package was built with, which the driver supports too."""
    try:
        return Compiler(native().runtime_version() // 1000)
    except ImportError:
        return Compiler(_DEFAULT_CUDA_MAJOR)


def compiler_problem(capability: int) -> str | None:
    """Why no kernel can be compiled for GPUs of this compute capability, if none can."""
    try:
        nvrtc = compiler()
    except OSError as error:
        return f"NVRTC cannot be loaded ({error})"
    if capability not in nvrtc.capabilities:
        return f"{nvrtc.name} is too old for sm_{capability}"
    return None


def machine_code(kernel: Kernel, capability: int) -> bytes:
    key = cache_key(kernel, capability)
    code = cache.read(key)
    if code is None:
        code, _ = compile_kernel(kernel, capability)
        cache.write(key, code)
    return code


def compile_all(kernels: Collection[Kernel], capability: int, progress: bool) -> list[bytes]:
    """On every processor. A progress bar appears only if that takes a while."""
    from tqdm import tqdm

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        codes = pool.map(lambda kernel: machine_code(kernel, capability), kernels)
        return list(
            tqdm(codes, "Compiling", len(kernels), unit="kernel", delay=0.2, disable=not progress)
        )
    finally:
        pool.shutdown(cancel_futures=True)


def compile_kernel(kernel: Kernel, capability: int) -> tuple[bytes, str]:
    """Without the cache: a cubin, and ptxas's warnings of spills and serialized wgmma."""
    return compiler().compile(source_of([kernel]), _headers(), _options(capability))


def cache_key(kernel: Kernel, capability: int) -> str:
    parts = compiler().name, _headers_digest(), *_options(capability), source_of([kernel])
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def source_folder() -> Path:
    """csrc/, which a wheel holds inside the package."""
    package = Path(__file__).resolve().parents[1]
    return package / "csrc" if (package / "csrc").is_dir() else package.parents[1] / "csrc"


def _options(capability: int) -> list[str]:
    architecture = "sm_90a" if capability == 90 else f"sm_{capability}"
    return [
        *OPTIONS,
        f"--gpu-architecture={architecture}",
        "--device-as-default-execution-space",
        "--ptxas-options=--warn-on-spills",
    ]


@memoized
def _headers() -> dict[str, bytes]:
    """By the names that include them. Those under nvrtc/ stand in for headers of the host."""
    root = source_folder()
    headers = {
        f"{layer}/{path.name}": path
        for layer in _DEVICE_LAYERS
        for path in (root / layer).iterdir()
    }
    stand_ins = (path for path in (root / "nvrtc").rglob("*") if path.is_file())
    headers |= {str(path.relative_to(root / "nvrtc")): path for path in stand_ins}
    return {name: path.read_bytes() for name, path in sorted(headers.items())}


@memoized
def _headers_digest() -> str:
    contents = (name.encode() + b"\0" + text for name, text in _headers().items())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()
