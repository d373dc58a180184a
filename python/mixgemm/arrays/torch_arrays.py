"""PyTorch tensors. Imported only once the caller has shown one."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch

from mixgemm.arrays.devices import CPU
from mixgemm.arrays.dtypes import FLOAT8_TYPES, dtype_name, numpy_dtype
from mixgemm.arrays.framework import Allocator, Array, Framework, HostArray
from mixgemm.arrays.view import View

# PyTorch does not know ml_dtypes' types, so they cross to and from NumPy as integers.
_CARRIERS = {"bfloat16": "int16", **dict.fromkeys(FLOAT8_TYPES, "uint8")}


class TorchFramework(Framework):
    name = "PyTorch"
    pointer = staticmethod(torch.Tensor.data_ptr)

    @staticmethod
    def fingerprint(array: Array) -> tuple[Hashable, ...]:
        pointer = array.data_ptr()
        return (
            array.shape,
            array.stride(),
            array.dtype,
            array.get_device(),
            pointer & 15,
            array.is_neg(),
            pointer <= array.storage_offset() * array.itemsize,  # as when its storage was freed
        )

    # The private names below save microseconds on every call. Each has a public fallback.
    def allocator(self, dtype: str, device: int) -> Allocator:
        """Skips the dispatcher as compiled PyTorch code does, where this release allows it."""
        general = super().allocator(dtype, device)
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        direct = getattr(guards, "_empty_strided_cuda", None)
        if direct is None:
            return general
        element = getattr(torch, dtype)
        current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
        return lambda shape, strides: (
            direct(shape, strides, element)
            if current_device() == device
            else general(shape, strides)
        )

    def scratch_allocator(self, device: int) -> Allocator:
        return self.allocator("uint8", device)

    def stream_reader(self, device: int) -> Callable[[], int]:
        direct = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        return partial(direct or self.current_stream, device)

    def view(self, array: Array) -> View:
        if not (array.is_cuda or array.is_cpu) or array.layout != torch.strided:
            raise TypeError(
                f"it is a {array.layout} tensor on {array.device}; pass a dense CPU or CUDA one"
            )
        if array.is_neg() or array.is_conj():
            raise ValueError("its negative or conjugate bit is set; pass a plain tensor")
        try:
            pointer, storage = array.data_ptr(), array.untyped_storage()
            available = storage.nbytes() if storage.data_ptr() else 0
        except RuntimeError as error:  # as inside torch.func's transforms
            raise TypeError(f"it has no memory of its own ({error})") from None
        itemsize = array.element_size()
        strides = tuple(stride * itemsize for stride in array.stride())
        last = sum((size - 1) * step for size, step in zip(array.shape, strides, strict=True))
        needed = last + (array.storage_offset() + 1) * itemsize
        if array.numel() and needed > available:
            raise ValueError(f"its storage was freed or shrunk, to {available} of {needed} bytes")
        dtype = dtype_name(array.dtype)
        return View(pointer, tuple(array.shape), strides, dtype, array.get_device())

    def materialize(self, array: Array, stream: object) -> Array:
        """Applies a pending negation, as `z.conj().imag` has. Only complex types conjugate."""
        if not array.is_neg():
            return array
        with self.on_stream(array.get_device(), stream) if array.is_cuda else nullcontext():
            return array.resolve_neg()

    def empty(self, shape: tuple[int, ...], dtype: str, device: int) -> Array:
        place = torch.device("cpu") if device == CPU else torch.device("cuda", device)
        return torch.empty(shape, dtype=getattr(torch, dtype), device=place)

    def to_numpy(self, array: Array) -> HostArray:
        array = array.detach().cpu().resolve_neg()
        if carrier := _CARRIERS.get(name := dtype_name(array.dtype)):
            return np.asarray(array.view(getattr(torch, carrier)).numpy()).view(numpy_dtype(name))
        return np.asarray(array.numpy())

    def wrap(self, array: HostArray) -> Array:
        array = np.require(array, requirements=["C", "W"])
        if carrier := _CARRIERS.get(name := dtype_name(array.dtype)):
            if not hasattr(torch, name):
                raise TypeError(f"PyTorch {torch.__version__} has no {name}; install 2.7 or later")
            return torch.from_numpy(array.view(carrier)).view(getattr(torch, name))
        return torch.from_numpy(array)

    def mark_written(self, array: Array) -> None:
        """Autograd then refuses a backward pass that needs the old contents."""
        torch.autograd.graph.increment_version(array)

    def current_stream(self, device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def _make_current(self, device: int, stream: int) -> AbstractContextManager[object]:
        if stream == 0:
            return torch.cuda.stream(torch.cuda.default_stream(device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))


TORCH = TorchFramework()
