"""CuPy arrays. Imported only once the caller has shown one."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from mixgemm.arrays.devices import CPU, native
from mixgemm.arrays.dtypes import dtype_name, numpy_dtype
from mixgemm.arrays.framework import Allocator, Array, Framework, HostArray
from mixgemm.arrays.numpy_arrays import download
from mixgemm.arrays.view import View


class CupyFramework(Framework):
    name = "CuPy"
    pointer = staticmethod(attrgetter("data.ptr"))

    def __init__(self) -> None:
        self._captured: list[tuple[Any, Array]] = []
        self._captured_lock = threading.Lock()

    @staticmethod
    def fingerprint(array: Array) -> tuple[Hashable, ...]:
        memory = array.data
        return array.shape, array.strides, array.dtype, memory.device_id, memory.ptr & 15

    def allocator(self, dtype: str, device: int) -> Allocator:
        general, element = super().allocator(dtype, device), numpy_dtype(dtype)
        direct, current_device = cupy.ndarray, cupy.cuda.runtime.getDevice
        return lambda shape, strides: (
            direct(shape, element) if current_device() == device else general(shape, strides)
        )

    def stream_reader(self, device: int) -> Callable[[], int]:
        current_stream = cupy.cuda.get_current_stream
        return lambda: current_stream(device).ptr

    def view(self, array: Array) -> View:
        memory = array.data
        dtype = dtype_name(array.dtype)
        return View(memory.ptr, array.shape, array.strides, dtype, memory.device_id)

    def empty(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        if device == CPU:
            return np.empty(shape, numpy_dtype(dtype))
        with cupy.cuda.Device(device):
            return cupy.ndarray(shape, numpy_dtype(dtype))

    def scratch(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        """CuPy's pool would hand a graph's scratch to others, so hold it while the graph lives."""
        array = self.empty(shape, dtype, device)
        graph = native().watch_captured_graph(device, self.current_stream(device))
        if graph is not None:
            with self._captured_lock:
                self._captured = [held for held in self._captured if held[0].alive]
                self._captured.append((graph, array))
        return array

    def to_numpy(self, array: Array) -> HostArray:
        view = self.view(array)
        return download(view, self.current_stream(view.device))

    def current_stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    @contextmanager
    def _make_current(self, device: int, stream: int) -> Iterator[None]:
        with cupy.cuda.Device(device), _borrow_stream(stream):
            yield


def _borrow_stream(handle: int) -> Any:
    if hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)


CUPY = CupyFramework()
