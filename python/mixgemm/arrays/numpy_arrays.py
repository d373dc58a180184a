"""NumPy arrays, and the GPU memory of users who have no GPU framework."""

import math
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from mixgemm.arrays.devices import CPU, native
from mixgemm.arrays.dtypes import dtype_name, numpy_dtype
from mixgemm.arrays.framework import Array, Framework, HostArray
from mixgemm.arrays.view import View


@dataclass(frozen=True)
class DeviceArray:
    """A view into GPU memory that `buffer` keeps alive: the library's own, or another array's."""

    buffer: object
    view: View

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.view.dtype)

    def __getitem__(self, parts: slice | tuple[slice, ...]) -> "DeviceArray":
        parts = parts if isinstance(parts, tuple) else (parts,)
        return DeviceArray(self.buffer, self.view.sliced(*parts))


class _CurrentStream(threading.local):
    handle = 0


class NumpyFramework(Framework):
    name = "DLPack"  # Messages name the frameworks of GPU arrays only.

    def __init__(self) -> None:
        self._stream = _CurrentStream()

    def view(self, array: Array) -> View:
        if isinstance(array, DeviceArray):
            return array.view
        return View(array.ctypes.data, array.shape, array.strides, dtype_name(array.dtype), CPU)

    @staticmethod
    def fingerprint(array: Array) -> tuple[Hashable, ...]:
        return *array.view[1:], array.view.pointer & 15

    pointer = staticmethod(attrgetter("view.pointer"))

    def empty(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        if device == CPU:
            return np.empty(shape, numpy_dtype(dtype))
        buffer = native().DeviceBuffer(math.prod(shape) * numpy_dtype(dtype).itemsize, device)
        return DeviceArray(buffer, View.dense(buffer.pointer, shape, dtype, device))

    def to_numpy(self, array: Array) -> HostArray:
        if isinstance(array, DeviceArray):
            return download(array.view, self._stream.handle)
        return np.asarray(array)

    def current_stream(self, device: int) -> int:
        return self._stream.handle

    @contextmanager
    def _make_current(self, device: int, stream: int) -> Iterator[None]:
        previous, self._stream.handle = self._stream.handle, stream
        try:
            yield
        finally:
            self._stream.handle = previous


def download(view: View, stream: int) -> HostArray:
    """Copies the span of GPU memory that a view covers, and lays the view over the copy."""
    dtype = numpy_dtype(view.dtype)
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    start, end = view.span()
    span = np.empty(end - start, np.uint8)
    native().copy_bytes(span.ctypes.data, view.pointer + start, span.size, view.device, stream)
    return np.ndarray(view.shape, dtype, span.data, -start, view.strides)


NUMPY = NumpyFramework()
