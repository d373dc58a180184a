"""What the library asks of the framework that owns an array."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mixgemm.arrays.devices import CPU, native
from mixgemm.arrays.view import View

Array: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, Any]

LEGACY_STREAM = 1  # cudaStreamLegacy, the other handle of stream 0
# Takes a shape and its dense strides in elements, which the caller works out once.
Allocator: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...]], Array]


class Framework(ABC):
    name: str
    # The members from here to `view` serve repeated calls on GPU arrays, where microseconds count.
    pointer: Callable[[Array], int]

    @staticmethod
    @abstractmethod
    def fingerprint(array: Array) -> tuple[Hashable, ...]:
        """An array's shape, its strides, and the rest of its view, with its address's alignment."""

    def allocator(self, dtype: str, device: int) -> Allocator:
        return lambda shape, strides: self.empty(shape, dtype, device)

    def scratch_allocator(self, device: int) -> Allocator:
        return lambda shape, strides: self.scratch(shape, "uint8", device)

    def stream_reader(self, device: int) -> Callable[[], int]:
        return partial(self.current_stream, device)

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        """A dense array, ordered on the current stream."""

    @abstractmethod
    def to_numpy(self, array: Array) -> HostArray:
        """The values on the host: a view of a CPU array, a blocking copy of a GPU one."""

    @abstractmethod
    def current_stream(self, device: int) -> int: ...

    @abstractmethod
    def _make_current(self, device: int, stream: int) -> AbstractContextManager[object]: ...

    def wrap(self, array: HostArray) -> Array:
        """This framework's CPU array over the same memory; NumPy's where it has no such kind."""
        return array

    def from_numpy(self, array: HostArray, device: int) -> Array:
        """This framework's array of the same values; a blocking copy if `device` is a GPU."""
        if device == CPU:
            return self.wrap(array)
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        result = self.empty(array.shape, array.dtype.name, device)
        pointer = self.view(result).pointer
        native().copy_bytes(
            pointer, array.ctypes.data, array.nbytes, device, self.current_stream(device)
        )
        return result

    def materialize(self, array: Array, stream: object) -> Array:
        """An array whose memory holds `array`'s values, ordered as a `stream=` argument says."""
        return array

    def mark_written(self, array: Array) -> None:  # noqa: B027 (most frameworks do not track this)
        """Tells the framework that the array's contents changed."""

    def scratch(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        """Like `empty`, for an array that the caller drops once its kernels are launched."""
        return self.empty(shape, dtype, device)

    @contextmanager
    def on_stream(self, device: int, stream: object) -> Iterator[int]:
        """Yields the handle that a `stream=` argument means, and orders allocations on it."""
        current = self.current_stream(device)
        handle = current if stream is None else stream_handle(stream)
        if handle == current:
            yield handle
        else:
            with self._make_current(device, handle):
                yield handle


def stream_handle(stream: Any) -> int:
    torch: Any = sys.modules.get("torch")
    if hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif isinstance(stream, getattr(torch, "Stream", ())):
        handle = _torch_stream_handle(torch, stream)
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "ptr", stream)
    if isinstance(handle, bool) or not isinstance(handle, int | np.integer) or handle < 0:
        raise TypeError(f"stream={stream!r}: pass a CuPy or PyTorch stream, or a stream's handle")
    return 0 if handle == LEGACY_STREAM else int(handle)  # PyTorch cannot wrap the handle 1.


def _torch_stream_handle(torch: Any, stream: Any) -> int | None:
    """torch.Stream serves every kind of device, and older releases hide its handle."""
    if stream.device.type != "cuda":
        return None
    identity = {key: getattr(stream, key) for key in ("stream_id", "device_index", "device_type")}
    return int(torch.cuda.Stream(**identity).cuda_stream)
