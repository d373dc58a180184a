"""Devices are integers: a CUDA ordinal, or CPU."""

import importlib
import os
import re
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import Any

CPU = -1

_OLDEST_CAPABILITY = 80
_NEWEST_COMPILED_CAPABILITY = 90  # The driver compiles PTX for later GPUs.


@cache
def native() -> Any:
    """The compiled module, which a CPU-only installation lacks."""
    return importlib.import_module("mixgemm._native")


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def resolve_device(device: object, origin: int | None = None) -> int:
    """The device that a `device=` argument names.

    `origin` is where "auto" leaves an array; NumPy arrays and files have none.
    """
    text = str(device)
    if text == "cpu":
        return CPU
    if text == "auto":
        if origin is None:
            return _default_device()
        return resolve_device(device_name(origin))
    if not re.fullmatch(r"cuda(:\d+)?", text):
        raise ValueError(f'device={device!r}: use "auto", "cpu", "cuda" or "cuda:N"')
    if problem := driver_problem():
        raise RuntimeError(f"device={device!r}: {problem}")
    if text != "cuda":
        ordinal = int(text.removeprefix("cuda:"))
    else:
        ordinal = _current_device() if origin in (None, CPU) else origin
    if ordinal >= (count := native().device_count()):
        raise ValueError(f"device={device!r}: there are {count} GPUs, numbered from 0")
    if problem := gpu_problem(ordinal):
        raise RuntimeError(f"device={device!r}: {problem}")
    return int(ordinal)


@cache
def driver_problem() -> str | None:
    """Why no GPU can be used, if none can."""
    try:
        driver, runtime = native().driver_version(), native().runtime_version()
    except ImportError as error:
        return f"mixgemm was installed without its GPU kernels ({error})"
    if driver == 0:
        return "no NVIDIA driver is installed"
    if driver // 1000 < runtime // 1000:
        return (
            f"the NVIDIA driver supports CUDA {driver // 1000} but mixgemm was built with CUDA "
            f"{runtime // 1000}; update the driver, or reinstall with an older nvcc on PATH"
        )
    try:
        return None if native().device_count() else "no GPU is visible"
    except RuntimeError as error:
        return f"no GPU is usable ({error})"


@cache
def gpu_problem(device: int) -> str | None:
    """Why this GPU cannot be used, if it cannot."""
    capability = native().compute_capability(device)
    if capability < _OLDEST_CAPABILITY:
        return f"GPU {device} has compute capability {capability / 10}; mixgemm needs 8.0 or later"
    driver, compiler = native().driver_version(), native().runtime_version()
    if capability > _NEWEST_COMPILED_CAPABILITY and driver < compiler:
        return (
            f"GPU {device} has compute capability {capability / 10}, so the driver must compile "
            f"mixgemm's PTX, which is from CUDA {_release(compiler)}, but it supports only CUDA "
            f"{_release(driver)}; update the driver, or reinstall with an older nvcc on PATH"
        )
    return None


def _release(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _current_device() -> int:
    """PyTorch puts off switching to a GPU that has no context yet, so only it knows its choice."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        return int(cuda.current_device())
    return int(native().current_device())


def _default_device() -> int:
    problem = driver_problem()
    if problem is None:
        device = _current_device()
        if (problem := gpu_problem(device)) is None:
            return device
    if _machine_has_gpu():
        warnings.warn(f"mixgemm is using the CPU: {problem}", RuntimeWarning, stacklevel=1)
    return CPU


def _machine_has_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path("/dev").glob("nvidia[0-9]*"))
