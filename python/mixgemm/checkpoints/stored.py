"""What every reader produces: descriptions of tensors and layers, whose data stay on disk."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from mixgemm.arrays import HostArray
from mixgemm.checkpoints import limits
from mixgemm.checkpoints.messages import file_error
from mixgemm.weights.plain import consecutive_groups

Shape = tuple[int, ...]

FLOAT_TYPES: tuple[DTypeLike, ...] = (np.float16, ml_dtypes.bfloat16, np.float32)
INDEX_TYPES: tuple[DTypeLike, ...] = (np.int32, np.int64)
WORD_TYPES: tuple[DTypeLike, ...] = (np.int32, np.uint32)


def tensor_error(file: Path, name: str, cause: str) -> ValueError:
    return file_error(file, f"tensor {name!r:.150} {cause}")


def check_rank(file: Path, name: str, shape: Sequence[object]) -> None:
    """Comes before any product of a shape, whose time grows with the square of its length."""
    if len(shape) > limits.DIMENSIONS:
        cause = f"has {len(shape):,} dimensions, and the limit is {limits.DIMENSIONS}"
        raise tensor_error(file, name, cause)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. `view()` gives its values, perhaps as a read-only window on the file.

    `read_slice` describes one index of the first axis, which can be read without the others.
    """

    file: Path
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    view: Callable[[], HostArray] = field(repr=False)
    read_slice: Callable[[int], "StoredTensor"] | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def slice(self, index: int) -> "StoredTensor":
        if self.read_slice is None:
            raise self.error("cannot be read in slices")
        return self.read_slice(index)

    def error(self, cause: str) -> ValueError:
        return tensor_error(self.file, self.name, cause)

    def expect(self, dtypes: Sequence[DTypeLike], *shapes: Shape, given: str) -> None:
        """Refuses any other type or shape; `given` names the settings that call for them."""
        if self.dtype not in dtypes:
            wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
            raise self.error(f"has type {self.dtype.name}, but {given} needs {wanted}")
        if self.shape not in shapes:
            raise self.error(
                f"has shape {list(self.shape)}, but {given} needs shape {list(shapes[0])}"
            )

    def matrix_shape(self) -> tuple[int, int]:
        if len(self.shape) != 2 or 0 in self.shape:
            raise self.error(f"has shape {list(self.shape)}, but must be a non-empty matrix")
        return self.shape[0], self.shape[1]


@dataclass(frozen=True)
class Layer:
    """A quantized layer as stored. `decode()` reads it into keyword arguments of `from_codes`.

    `companions` names the other tensors that may lie beside it, less the layer's own name.
    `quantize_input` is the rounding of activations that the checkpoint asks for, if `linear` has
    it. `stack` names the stacked tensor of which the layer is one expert.
    """

    format: str
    shape: tuple[int, int]
    bits: int
    group_size: int | None
    parts: Sequence[StoredTensor] = field(repr=False)
    decode: Callable[[], dict[str, Any]] = field(repr=False)
    companions: Sequence[str] = field(default=("bias",), repr=False)
    quantize_input: str | None = None
    stack: str | None = None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


@dataclass(frozen=True)
class Contents:
    """A checkpoint's quantized layers, its other tensors, and its container's own metadata."""

    format: str
    layers: Mapping[str, Layer]
    tensors: Mapping[str, StoredTensor]
    metadata: Callable[[], dict[str, Any]] = dict


def other_tensors(
    tensors: Mapping[str, StoredTensor], layers: Mapping[str, Layer]
) -> dict[str, StoredTensor]:
    used = {part.name for layer in layers.values() for part in layer.parts}
    return {name: tensor for name, tensor in tensors.items() if name not in used}


def sibling(tensors: Mapping[str, StoredTensor], of: StoredTensor, name: str) -> StoredTensor:
    """The tensor `name`, without which `of` cannot be read."""
    if name not in tensors:
        raise of.error(f"needs tensor {name!r}, which is missing")
    return tensors[name]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def grouping(codes: StoredTensor, k: int, group_size: int | None) -> tuple[int | None, int]:
    """The group size as `from_codes` takes it, and the number of groups in a row of K columns."""
    if group_size is None or group_size == -1 or group_size >= k:
        return None, 1
    if group_size <= 0 or group_size % 16:
        raise codes.error(f"has group size {group_size}, which is not a positive multiple of 16")
    return group_size, ceil_div(k, group_size)


def scattered_groups(
    stored: StoredTensor | None, group_size: int | None, k: int
) -> HostArray | None:
    """Each column's group, or None where the groups lie in order and need no permutation."""
    if stored is None:
        return None
    index = stored.view()[:k]
    in_order = consecutive_groups(k, group_size)
    return None if np.array_equal(index, in_order) else np.array(index)
