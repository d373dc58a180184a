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

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def rows(self) -> int:
        """The product of the leading dimensions."""
        return math.prod(self.shape[:-1])

    def row_stride(self) -> int | None:
        """Elements from one row to the next, if rows are contiguous and evenly spaced."""
        itemsize = self.itemsize
        if self.shape[-1] > 1 and self.strides[-1] != itemsize:
            return None
        leading = merge_dimensions(self.shape[:-1], self.strides[:-1])
        if not leading or 0 in self.shape:
            return self.shape[-1]
        stride = leading[0][1]
        return stride // itemsize if len(leading) == 1 and stride % itemsize == 0 else None

    def overlaps(self, other: "View") -> bool:
        """Whether any byte belongs to both. Interleaved slices of one buffer do not overlap."""
        if self.device != other.device or 0 in self.shape or 0 in other.shape:
            return False
        return bool(np.shares_memory(self._as_addresses(), other._as_addresses()))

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

    def _as_addresses(self) -> np.ndarray[Any, Any]:
        """A NumPy array at the same addresses, fit for comparing them but not for reading."""
        interface = {
            "version": 3,
            "data": (self.pointer, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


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
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
