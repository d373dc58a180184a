"""DLPack in both directions. NumPy's own reader takes neither bfloat16 nor GPU memory."""

import ctypes
import re
from typing import Any

import numpy as np

from mixgemm.arrays.devices import CPU
from mixgemm.arrays.framework import LEGACY_STREAM, Array, HostArray
from mixgemm.arrays.numpy_arrays import NUMPY, DeviceArray
from mixgemm.arrays.view import View, dense_strides

# DLDeviceType, and DLDataTypeCode with NumPy's names.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_TYPE_KINDS = {code: kind for kind, code in _TYPE_CODES.items()}

# Where the DLTensor lies in each kind of capsule. A versioned one starts with four 8-byte fields.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLTensor, with its device and its type flattened."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: object) -> _Tensor:
    name = _capsule_name(capsule)
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])


def borrow(array: Array, name: str, stream: int) -> Array:
    """A NumPy array or a DeviceArray over the same memory, which is ready for work on `stream`.

    The capsule stays unconsumed, so its producer releases the memory when the result is dropped.
    """
    device_type, device_id = array.__dlpack_device__()
    if device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise TypeError(f"{name} is on DLPack device type {device_type!r}; use a CPU or CUDA array")
    device = int(device_id) if device_type in (_CUDA, _CUDA_MANAGED) else CPU
    ordering = {} if device == CPU else {"stream": stream or LEGACY_STREAM}
    try:
        capsule = array.__dlpack__(**ordering, max_version=(1, 0))
    except TypeError:  # The protocol's way to recognize a producer from before version 1.
        capsule = array.__dlpack__(**ordering)
    view = _view_of(_tensor_in(capsule), name, device)
    return view.as_numpy(capsule) if device == CPU else DeviceArray(capsule, view)


def _view_of(tensor: _Tensor, name: str, device: int) -> View:
    if tensor.code not in _TYPE_KINDS or tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
        raise TypeError(
            f"{name} has DLPack type code {tensor.code} with {tensor.bits} bits; use an integer "
            "type, float16, bfloat16, float32 or float64"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape, 1)
    strides = tuple(step * tensor.bits // 8 for step in steps)
    dtype = f"{_TYPE_KINDS[tensor.code]}{tensor.bits}"
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, device)


class ExportedArray:
    """A finished result, which any DLPack consumer can take without waiting."""

    def __init__(self, result: Array) -> None:
        self._result, self._view = result, NUMPY.view(result)
        self.shape, self.dtype = result.shape, result.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._view.device == CPU else (_CUDA, self._view.device)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can only be shared where it lies; copy it afterwards")
        # NumPy builds the capsule, with a deleter that is safe on any thread, and never reads the
        # memory. Only the device and the type, which it cannot express, are corrected.
        stand_in = self._view._replace(dtype=f"uint{8 * self._view.itemsize}")
        capsule = stand_in.as_numpy(self, writable=True).__dlpack__()
        tensor = _tensor_in(capsule)
        tensor.data = self._view.pointer
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = _TYPE_CODES[re.sub(r"\d", "", self._view.dtype)]
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a GPU array cannot become a NumPy array without a copy")
        return np.asarray(NUMPY.to_numpy(self._result), dtype)


def hand_back(result: Array, like: Array) -> Array:
    """A finished result as an array of `like`'s library, if `like` says which that is."""
    exported = ExportedArray(result)
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(exported)
    return result if isinstance(result, np.ndarray) else exported
