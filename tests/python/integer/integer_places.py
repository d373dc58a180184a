"""Runs one test on the CPU backend, the emulator, and the GPU through each framework."""

import numpy as np
import pytest

from mixgemm.arrays import NUMPY, DeviceArray, framework_of, to_numpy, view_of

_OWN_MEMORY = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.emulated])
_FRAMEWORKS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch", "cupy")]

on_kernels = pytest.mark.parametrize("place", ["cpu", _OWN_MEMORY])
on_any_gpu = pytest.mark.parametrize("place", [_OWN_MEMORY, *_FRAMEWORKS])
on_frameworks = pytest.mark.parametrize("place", ["cpu", "torch-cpu", _OWN_MEMORY, *_FRAMEWORKS])


def put(array, place):
    """The array in that place. In the library's own memory, a view keeps its strides and offset."""
    if place == "cpu" or array is None:
        return array
    if place != "cuda":
        module = pytest.importorskip(place.removesuffix("-cpu"))
        framework = framework_of(module.zeros(1))
        return framework.from_numpy(array, -1 if place == "torch-cpu" else 0)
    owner = array.base if isinstance(array.base, np.ndarray) else array
    copy = NUMPY.from_numpy(owner.ravel("K"), 0)
    pointer = copy.view.pointer + array.ctypes.data - owner.ctypes.data
    return DeviceArray(copy.buffer, view_of(array)._replace(pointer=pointer, device=0))


def assert_same(actual, expected):
    np.testing.assert_array_equal(to_numpy(actual), expected, strict=True)


def strided_views(values):
    """Views of [rows, 2 * columns] values, or of their like, that are not plain matrices."""
    rows, columns = values.shape[0], values.shape[1] // 2
    return {
        "every other column": values[:, ::2],
        "transposed": np.ascontiguousarray(values.T).T,
        "misaligned": values[:, 1 : columns + 1],
        "aligned slice": values[::2, :columns],
        "broadcast row": np.broadcast_to(values[1], values.shape),
        "reversed": values[::-1, ::-1],
        "uneven rows": values.reshape(2, rows // 2, -1)[:, :2],
    }


def integers(shape, dtype, seed=0):
    """Over the whole range of the type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def normal(shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
