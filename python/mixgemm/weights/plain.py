"""A weight in plain order, as `from_codes` takes it: its rules, its values and its slices."""

import numbers
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from mixgemm.arrays import (
    CPU,
    FLOAT_TYPES,
    HALF_TYPES,
    Array,
    DeviceArray,
    Framework,
    HostArray,
    framework_of,
    to_numpy,
    view_of,
)
from mixgemm.arrays.adoption import adopt
from mixgemm.arrays.copies import join

SCALE_TYPES = (*HALF_TYPES, "float32")
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64))
_STORED_TYPES = ("uint8", *SCALE_TYPES)
GROUP_TABLES = ("scales", "zeros", "offsets")


@dataclass(frozen=True)
class PlainWeight:
    """`codes` may be any array. Tables are NumPy arrays, or DeviceArrays on the codes' GPU."""

    codes: Array
    scales: Array | None
    bits: int
    group_size: int | None
    zeros: Array | None = None
    offsets: Array | None = None
    group_index: HostArray | None = None

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def tables(self) -> dict[str, Array]:
        """The [N, groups] arrays that this weight has."""
        return {name: t for name in GROUP_TABLES if (t := getattr(self, name)) is not None}

    @property
    def groups(self) -> int:
        for table in self.tables().values():
            return int(table.shape[1])
        return count_groups(self.codes.shape[1], self.group_size)

    def column_groups(self) -> HostArray:
        """The group of each column."""
        if self.group_index is not None:
            return self.group_index
        return consecutive_groups(self.codes.shape[1], self.group_size)

    def dequantize(self) -> HostArray:
        """The arrays must be on the host."""

        def per_column(table: HostArray) -> HostArray:
            table = table.astype(np.float32)
            return table if table.shape[1] == 1 else table.take(self.column_groups(), axis=1)

        values: HostArray = self.codes.astype(np.float32)
        if self.zeros is None:
            values -= default_zero(self.bits, self.offsets)
        else:
            values -= per_column(self.zeros)
        if self.scales is not None:
            values *= per_column(self.scales)
        if self.offsets is not None:
            values += per_column(self.offsets)
        return values

    def slice_rows(self, rows: slice) -> "PlainWeight":
        tables: dict[str, Any] = {name: table[rows] for name, table in self.tables().items()}
        return replace(self, codes=self.codes[rows], **tables)

    def slice_columns(self, columns: slice, framework: Framework) -> "PlainWeight":
        """Keeps the groups that the columns use; a group that is cut comes out short."""
        if not self.tables():
            return replace(self, codes=self.codes[:, columns])
        used, group_index = np.unique(self.column_groups()[columns], return_inverse=True)
        runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
        tables: dict[str, Any] = {
            name: join([t[:, run[0] : run[-1] + 1] for run in runs], 1, t.dtype.name, framework)
            for name, t in self.tables().items()
        }
        index = _unless_consecutive(group_index, len(used), self.group_size)
        return replace(self, codes=self.codes[:, columns], group_index=index, **tables)


def default_zero(bits: int, offsets: object) -> int:
    return 1 << (bits - 1) if offsets is None else 0


def count_groups(k: int, group_size: int | None) -> int:
    return -(-k // (group_size or k))


def consecutive_groups(k: int, group_size: int | None) -> HostArray:
    return np.arange(k, dtype=np.int32) // min(group_size or k, k)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def check_format(bits: Any, group_size: Any) -> tuple[int, int | None]:
    if not is_integer(bits) or bits not in (4, 8):
        raise ValueError(f"bits={bits!r}: use 4 or 8")
    if group_size is None:
        return int(bits), None
    if not is_integer(group_size) or group_size <= 0 or group_size % 16:
        raise ValueError(
            f"group_size={group_size!r}: use a positive multiple of 16, or None for per channel"
        )
    return int(bits), int(group_size)


def check_matrix(array: Array, name: str, dtypes: tuple[str, ...]) -> tuple[int, int]:
    shape = view_of(array, name, dtypes).shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"{name} has shape {shape}; it must be [N, K], with neither 0")
    return shape[0], shape[1]


def check_plain_weight(
    codes: Array,
    scales: Array,
    bits: Any,
    group_size: Any,
    zeros: Array,
    offsets: Array,
    group_index: Array,
    device: int,
) -> PlainWeight:
    """Checks types and shapes. Values are checked by the backend, as it reads them anyway."""
    bits, group_size = check_format(bits, group_size)
    n, k = check_matrix(codes, "codes", ("uint8",))
    table = partial(_table, framework=framework_of(codes), device=device)
    plain = PlainWeight(
        codes,
        table(scales, "scales", SCALE_TYPES),
        bits,
        group_size,
        _narrow_zeros(table(zeros, "zeros", INTEGER_TYPES + FLOAT_TYPES)),
        table(offsets, "offsets", SCALE_TYPES),
    )
    # An index may name more groups than K / group_size: a shard of an act-order weight does.
    indexed = group_index is not None and group_size is not None
    groups = plain.groups if indexed else count_groups(k, group_size)
    for name, given in plain.tables().items():
        if given.shape != (n, groups):
            raise ValueError(
                f"{name} has shape {given.shape}; codes of shape {(n, k)} with "
                f"group_size={group_size} need {(n, groups)}"
            )
    if group_index is None:
        return plain
    index = _check_group_index(group_index, k, groups)
    if not plain.tables():  # bare integers are the same in any group
        return plain
    return replace(plain, group_index=_unless_consecutive(index, groups, group_size))


def reject_values(plain: PlainWeight) -> None:
    """Raises for the first code that is too large or table entry that is not finite."""
    if plain.bits < 8 and (largest := int(to_numpy(plain.codes).max())) >> plain.bits:
        limit = (1 << plain.bits) - 1
        raise ValueError(f"codes holds {largest}; with bits={plain.bits} they are 0 to {limit}")
    for name, table in plain.tables().items():
        if not (finite := np.isfinite(values := to_numpy(table))).all():
            raise ValueError(f"{name} holds {values[~finite][0]}; every value must be finite")


def _table(
    array: Array, name: str, dtypes: tuple[str, ...], framework: Framework, device: int
) -> Array | None:
    """A matrix: in place if the packing kernels can read it on their stream, else on the host."""
    if array is None:
        return None
    array = adopt(array, name)
    view = view_of(array, name, dtypes)
    if len(view.shape) not in (1, 2):
        raise ValueError(f"{name} has shape {view.shape}; it must be [N, groups]")
    beside = view.device == device != CPU and framework_of(array) is framework
    if beside and view.dtype in _STORED_TYPES:
        shape, strides = (*view.shape, 1)[:2], (*view.strides, 0)[:2]
        return DeviceArray(array, view._replace(shape=shape, strides=strides))
    table = to_numpy(array)
    return table[:, None] if table.ndim == 1 else table


def _narrow_zeros(zeros: Array | None) -> Array | None:
    if zeros is None or zeros.dtype.name in _STORED_TYPES:
        return zeros
    fits = zeros.dtype.kind in "iu" and ((zeros >= 0) & (zeros <= 255)).all()
    return zeros.astype(np.uint8 if fits else np.float32)


def _check_group_index(group_index: Array, k: int, groups: int) -> HostArray:
    group_index = adopt(group_index, "group_index")
    shape = view_of(group_index, "group_index", INTEGER_TYPES).shape
    if shape != (k,):
        raise ValueError(f"group_index has shape {shape}; it needs a group for each column: {(k,)}")
    index = to_numpy(group_index)
    if (outside := (index < 0) | (index >= groups)).any():
        raise ValueError(f"group_index holds {index[outside][0]}; the groups are 0 to {groups - 1}")
    return index


def _unless_consecutive(index: HostArray, groups: int, group_size: int | None) -> HostArray | None:
    consecutive = consecutive_groups(len(index), group_size)
    if groups == consecutive[-1] + 1 and np.array_equal(index, consecutive):
        return None
    return index.astype(np.int32)
