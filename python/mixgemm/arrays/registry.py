"""Finds an array's framework, without importing any that the caller has not."""

import sys

import numpy as np

from mixgemm.arrays.devices import CPU
from mixgemm.arrays.framework import Array, Framework, HostArray
from mixgemm.arrays.numpy_arrays import NUMPY, DeviceArray
from mixgemm.arrays.view import View


def find_framework(array: Array) -> Framework | None:
    if isinstance(array, np.ndarray | DeviceArray):
        return NUMPY
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        from mixgemm.arrays.torch_arrays import TORCH

        return TORCH
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        from mixgemm.arrays.cupy_arrays import CUPY

        return CUPY
    return None


def framework_of(array: Array, name: str = "array") -> Framework:
    if (framework := find_framework(array)) is None:
        raise TypeError(f"{name} is a {type(array).__name__}; pass a NumPy, CuPy or PyTorch array")
    return framework


def view_of(array: Array, name: str = "array", dtypes: tuple[str, ...] | None = None) -> View:
    """Describes the argument called `name`, which must have one of `dtypes` if any are given."""
    framework = framework_of(array, name)
    try:
        view = framework.view(array)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    if dtypes is not None and view.dtype not in dtypes:
        raise TypeError(f"{name} has type {view.dtype}; use {' or '.join(dtypes)}")
    if view.device != CPU and any(step % view.itemsize for step in (view.pointer, *view.strides)):
        raise ValueError(f"{name} is not aligned to its {view.itemsize}-byte elements; copy it")
    return view


def check_writable(out: Array, view: View) -> None:
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if view.repeats_elements():
        raise ValueError(f"out has strides {view.strides} that repeat elements; pass a plain array")


def to_numpy(array: Array) -> HostArray:
    return framework_of(array).to_numpy(array)
