"""An array's memory, described without its framework."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays.dtypes import numpy_dtype


class View(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: str
    device: int

    @staticmethod
    def dense(pointer: int, shape: tuple[int, ...], dtype: str, device: int) -> "View":
        strides = dense_strides(shape, numpy_dtype(dtype).itemsize)
        return View(pointer, shape, strides, dtype, device)

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def rows(self) -> int:
        """The product of the leading dimensions."""
        return math.prod(self.shape[:-1])

    def sliced(self, *parts: slice) -> "View":
        """Slices the leading dimensions, as NumPy would."""
        pointer, shape, strides = self.pointer, list(self.shape), list(self.strides)
        for axis, part in enumerate(parts):
            kept = range(shape[axis])[part]
            pointer += kept.start * strides[axis]
            shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return self._replace(pointer=pointer, shape=tuple(shape), strides=tuple(strides))

    def as_matrix(self) -> "View | None":
        """The same elements as [rows, last dimension], if the rows are evenly spaced."""
        width, itemsize = self.shape[-1], self.itemsize
        leading = [] if 0 in self.shape else merge_dimensions(self.shape[:-1], self.strides[:-1])
        if len(leading) > 1:
            return None
        row_stride = leading[0][1] if leading else width * itemsize
        column_stride = self.strides[-1] if width > 1 else itemsize
        return self._replace(shape=(self.rows, width), strides=(row_stride, column_stride))

    def row_stride(self) -> int | None:
        """Elements from one row to the next, if rows are contiguous and evenly spaced."""
        matrix = self.as_matrix()
        if matrix is None or matrix.strides[1] != self.itemsize:
            return None
        return matrix.strides[0] // self.itemsize

    def span(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from `pointer`. It is not empty."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + self.itemsize

    def overlaps(self, other: "View") -> bool:
        """Whether any byte belongs to both. Interleaved slices of one buffer do not overlap."""
        if self.device != other.device or 0 in self.shape or 0 in other.shape:
            return False
        return bool(np.shares_memory(self.as_numpy(), other.as_numpy()))

    def repeats_elements(self) -> bool:
        """Whether two indices may name one element, as in a broadcast."""
        reach = self.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False

    def same_elements(self, other: "View") -> bool:
        return (self.pointer, self.dtype, merge_dimensions(self.shape, self.strides)) == (
            other.pointer,
            other.dtype,
            merge_dimensions(other.shape, other.strides),
        )

    def as_numpy(self, owner: object = None, writable: bool = False) -> np.ndarray[Any, Any]:
        """A NumPy array at these addresses, which keeps `owner` alive. Never read a GPU's."""
        if 0 in self.shape:
            return np.empty(self.shape, numpy_dtype(self.dtype))
        interface = {
            "version": 3,
            "data": (self.pointer, not writable),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
        }
        memory = SimpleNamespace(__array_interface__=interface, owner=owner)
        return np.asarray(memory).view(numpy_dtype(self.dtype))


def merge_dimensions(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[tuple[int, int]]:
    """The fewest (size, stride) pairs that visit the same addresses in the same order."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    return merged


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))
