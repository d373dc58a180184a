"""Brings arrays to a GPU, and into shapes that kernels can address."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixgemm.arrays import (
    CPU,
    Array,
    DeviceArray,
    Framework,
    HostArray,
    View,
    framework_of,
    native,
    numpy_dtype,
    to_numpy,
    view_of,
)


def stage(
    arrays: dict[str, Array], framework: Framework, device: int
) -> tuple[Array, dict[str, View]]:
    """Views on `device` of the matrices, and the one allocation behind those that had to move.

    Transposed matrices move as they lie, since a kernel follows strides faster than NumPy does.
    """
    views = {name: view_of(array) for name, array in arrays.items() if array is not None}
    moving = {name: to_numpy(arrays[name]) for name in views if views[name].device != device}
    offsets = np.cumsum([0] + [-(-host.nbytes // 16) * 16 for host in moving.values()]).tolist()
    buffer = framework.empty((offsets.pop(),), "uint8", device)
    base, stream = view_of(buffer).pointer, framework.current_stream(device)
    for (name, host), offset in zip(moving.items(), offsets, strict=True):
        order: Any = "F" if host.flags.f_contiguous else "C"
        host = np.asarray(host, host.dtype.newbyteorder("="), order)
        native().copy_bytes(base + offset, host.ctypes.data, host.nbytes, device, stream)
        views[name] = view_of(host)._replace(pointer=base + offset, device=device)
    return buffer, views


def allocate(shape: tuple[int, ...], dtype: str, framework: Framework, device: int) -> DeviceArray:
    """Dense GPU memory of `framework`'s, which slices alike whatever the framework."""
    # Plain bytes, since not every framework has every type.
    array = framework.empty((math.prod(shape) * numpy_dtype(dtype).itemsize,), "uint8", device)
    return DeviceArray(array, View.dense(view_of(array).pointer, shape, dtype, device))


def beside(host: HostArray, neighbour: Array, framework: Framework) -> Array:
    """A host array on the device of `neighbour`; on a GPU, in `framework`'s memory."""
    if (device := view_of(neighbour).device) == CPU:
        return host
    array = framework.from_numpy(host, device)
    return DeviceArray(array, view_of(array))


def constant(
    value: int, shape: tuple[int, ...], dtype: str, framework: Framework, device: int
) -> Array:
    """One element, broadcast to a shape."""
    element = np.full(1, value, numpy_dtype(dtype))
    if device == CPU:
        return np.broadcast_to(element, shape)
    array = framework.from_numpy(element.view(np.uint8), device)
    return DeviceArray(array, View(view_of(array).pointer, shape, (0,) * len(shape), dtype, device))


def join(parts: Sequence[Array], axis: int, dtype: str, framework: Framework) -> Array:
    """Concatenates matrices where they lie, on `framework`'s current stream, as `dtype`."""
    views = [view_of(part) for part in parts]
    if (device := views[0].device) == CPU:
        return np.concatenate([part.astype(numpy_dtype(dtype), copy=False) for part in parts], axis)
    shape = list(views[0].shape)
    shape[axis] = sum(view.shape[axis] for view in views)
    joined, start = allocate(tuple(shape), dtype, framework, device), 0
    for view in views:
        place = [slice(None)] * axis + [slice(start, start := start + view.shape[axis])]
        target = joined.view.sliced(*place)
        native().copy_view(*_fewest_dimensions(target, view), framework.current_stream(device))
    return joined


def copy_array(to: Array, source: Array) -> None:
    """Between GPU arrays of one shape, on the current stream; float types may differ."""
    target, origin = view_of(to), view_of(source)
    stream = framework_of(to).current_stream(target.device)
    native().copy_view(*_fewest_dimensions(target, origin), stream)


def as_matrix(array: Array, dtype: str) -> tuple[Array, View]:
    """A GPU array with evenly spaced, contiguous rows of a type: itself, or a scratch copy."""
    view = view_of(array)
    matrix = view.as_matrix()
    if matrix is not None and (matrix.dtype, matrix.strides[1]) == (dtype, view.itemsize):
        return array, matrix
    copy = framework_of(array).scratch(view.shape, dtype, view.device)
    copy_array(copy, array)
    return copy, View.dense(view_of(copy).pointer, (view.rows, view.shape[-1]), dtype, view.device)


def _fewest_dimensions(to: View, source: View) -> tuple[View, View]:
    """Merges the neighbouring dimensions that are one even run in both views."""
    merged: list[tuple[int, int, int]] = []
    for size, to_stride, stride in zip(to.shape, to.strides, source.strides, strict=True):
        if merged and merged[-1][1:] == (size * to_stride, size * stride):
            merged[-1] = (merged[-1][0] * size, to_stride, stride)
        elif size != 1:
            merged.append((size, to_stride, stride))
    shape, to_strides, strides = zip(*merged or [(1, 0, 0)], strict=True)
    return to._replace(shape=shape, strides=to_strides), source._replace(
        shape=shape, strides=strides
    )
