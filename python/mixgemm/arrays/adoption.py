"""Turns arguments whose memory cannot be viewed as it is into arrays whose memory can."""

from mixgemm.arrays import dlpack
from mixgemm.arrays.framework import Array, stream_handle
from mixgemm.arrays.numpy_arrays import NUMPY
from mixgemm.arrays.registry import find_framework


def is_foreign(array: Array) -> bool:
    """Whether this is an array that can be reached only through DLPack."""
    return find_framework(array) is None and hasattr(array, "__dlpack_device__")


def adopt(array: Array, name: str, stream: object = None) -> Array:
    """An array of the same values, ready on `stream` or else on its framework's current one.

    That is nearly always `array` itself. So it is for anything that is not an array at all.
    """
    if is_foreign(array):
        handle = NUMPY.current_stream(0) if stream is None else stream_handle(stream)
        return dlpack.borrow(array, name, handle)
    framework = find_framework(array)
    return array if framework is None else framework.materialize(array, stream)
