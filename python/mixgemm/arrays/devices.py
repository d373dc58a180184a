"""Devices are integers: a CUDA ordinal, or CPU."""

import importlib
import re
import warnings
from functools import cache
from typing import Any

CPU = -1


@cache
def native() -> Any:
    """The compiled module, which a CPU-only installation lacks."""
    return importlib.import_module("mixgemm._native")


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def resolve_device(device: object, origin: int | None = None) -> int:
    """The device that a `device=` argument names.

    `origin` is where "auto" leaves CuPy and PyTorch arrays; NumPy arrays and files have none.
    """
    text = str(device)
    if text == "cpu":
        return CPU
    if text == "auto":
        return _default_device() if origin is None else origin
    if not re.fullmatch(r"cuda(:\d+)?", text):
        raise ValueError(f'device={device!r}: use "auto", "cpu", "cuda" or "cuda:N"')
    raise ValueError(f"device={device!r}: no GPU backend")


def _default_device() -> int:
    return CPU
