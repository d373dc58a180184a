"""Brings arrays to a GPU, and into shapes that kernels can address."""

from typing import Any

import numpy as np

from mixgemm.arrays import Array, Framework, View, framework_of, native, to_numpy, view_of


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


def copy_array(to: Array, source: Array) -> None:
    """Between GPU arrays of one shape, on the current stream; float types may differ."""
    target, origin = view_of(to), view_of(source)
    native().copy_view(
        _squeeze(target), _squeeze(origin), framework_of(to).current_stream(target.device)
    )


def as_matrix(array: Array, dtype: str | None = None, alignment: int = 1) -> tuple[Array, View]:
    """A GPU array and its view as evenly spaced, contiguous rows, each aligned to so many bytes.

    It is the array itself if that has such rows and the type, or else a scratch copy.
    """
    view = view_of(array)
    dtype = dtype or view.dtype
    matrix = view.as_matrix()
    if (
        matrix is not None
        and (matrix.dtype, matrix.strides[1]) == (dtype, view.itemsize)
        and matrix.pointer % alignment == matrix.strides[0] % alignment == 0
    ):
        return array, matrix
    copy = framework_of(array).scratch(view.shape, dtype, view.device)
    copy_array(copy, array)
    return copy, View.dense(view_of(copy).pointer, (view.rows, view.shape[-1]), dtype, view.device)


def _squeeze(view: View) -> View:
    axes = [axis for axis, size in enumerate(view.shape) if size != 1]
    return view._replace(
        shape=tuple(view.shape[axis] for axis in axes),
        strides=tuple(view.strides[axis] for axis in axes),
    )
