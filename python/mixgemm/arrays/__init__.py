"""One way to look at, allocate and move NumPy, CuPy and PyTorch arrays."""

from mixgemm.arrays.devices import CPU, device_name, native, resolve_device
from mixgemm.arrays.dtypes import FLOAT8_TYPES, FLOAT_TYPES, HALF_TYPES, dtype_name, numpy_dtype
from mixgemm.arrays.framework import Array, Framework, HostArray, stream_handle
from mixgemm.arrays.numpy_arrays import NUMPY, DeviceArray, download
from mixgemm.arrays.registry import framework_of, to_numpy, view_of
from mixgemm.arrays.view import View

__all__ = [
    "CPU",
    "FLOAT8_TYPES",
    "FLOAT_TYPES",
    "HALF_TYPES",
    "NUMPY",
    "Array",
    "DeviceArray",
    "Framework",
    "HostArray",
    "View",
    "device_name",
    "download",
    "dtype_name",
    "framework_of",
    "native",
    "numpy_dtype",
    "resolve_device",
    "stream_handle",
    "to_numpy",
    "view_of",
]
