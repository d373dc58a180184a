"""A weight in plain order, as `from_codes` takes it: its values and its slices."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixgemm.arrays import HALF_TYPES, NUMPY, Array, Framework, HostArray, to_numpy, view_of
from mixgemm.arrays.copies import beside, join
from mixgemm.weights.code_types import INTEGER_BITS, code_values
from mixgemm.weights.two_level import SUPER_BLOCK

SCALE_TYPES = (*HALF_TYPES, "float32")
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64))
GROUP_TABLES = ("scales", "zeros", "offsets")  # [N, groups]
SUPER_TABLES = ("super_scales", "super_offsets")  # [N, super-blocks]
TABLES = (*GROUP_TABLES, *SUPER_TABLES, "global_scale")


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
    code_type: str = "int"
    global_scale: Array | None = None  # float32 [N, 1]; float codes always have one
    super_scales: Array | None = None
    super_offsets: Array | None = None

    def arguments(self) -> dict[str, Any]:
        """Those of `from_codes`, less what only other formats use. The arrays are on the host."""
        names = ["codes", "scales", "bits", "group_size", "zeros", "offsets", "group_index"]
        names += SUPER_TABLES if self.two_level else ()
        arguments = {name: getattr(self, name) for name in names}
        if self.global_scale is not None:
            factors = self.global_scale[:, 0]
            factor = float(factors[0]) if rows_repeat(factors, len(factors)) else factors
            arguments |= {"code_type": self.code_type, "global_scale": factor}
        return arguments

    def tables(self, names: tuple[str, ...] = TABLES) -> dict[str, Array]:
        """The matrices beside the codes that this weight has. Each has one row per channel."""
        return {name: t for name in names if (t := getattr(self, name)) is not None}

    @property
    def two_level(self) -> bool:
        return self.super_scales is not None

    @property
    def may_have_block_scales(self) -> bool:
        """Whether to look for channels that share their scales, as FP8's blocks do."""
        return self.code_type == "e4m3" and self.scales is not None and self.groups > 1

    @property
    def groups(self) -> int:
        for table in self.tables(GROUP_TABLES).values():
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

        if self.two_level:
            return self.with_one_level(NUMPY).dequantize()
        is_int = self.code_type == "int"
        values: HostArray = (
            self.codes.astype(np.float32)
            if is_int
            else code_values(self.code_type).take(self.codes)
        )
        if is_int:
            usual = default_zero(self.bits, self.offsets)
            values -= usual if self.zeros is None else per_column(self.zeros)
        if self.scales is not None:
            values *= per_column(self.scales)
        if self.offsets is not None:
            values += per_column(self.offsets)
        if self.global_scale is not None:
            values *= per_column(self.global_scale)
        return values

    def with_one_level(self, framework: Framework) -> "PlainWeight":
        """The same values without two-level scales, whose products float32 holds exactly."""
        if not self.two_level:
            return self
        blocks = consecutive_groups(self.codes.shape[1], SUPER_BLOCK)[:: self.group_size]
        tables: dict[str, Any] = dict.fromkeys(SUPER_TABLES)
        for name, table in self.tables(GROUP_TABLES).items():
            factors = to_numpy(getattr(self, f"super_{name}")).astype(np.float32)
            product = factors.take(blocks, axis=1) * to_numpy(table)
            tables[name] = beside(product, table, framework)
        return replace(self, **tables)

    def slice_rows(self, rows: slice | HostArray) -> "PlainWeight":
        """Arrays on the host also take an array of rows."""
        tables: dict[str, Any] = {name: table[rows] for name, table in self.tables().items()}
        return replace(self, codes=self.codes[rows], **tables)

    def slice_columns(self, columns: slice, framework: Framework) -> "PlainWeight":
        """Keeps the groups that the columns use; a group that is cut comes out short."""
        if not self.tables(GROUP_TABLES):
            return replace(self, codes=self.codes[:, columns])
        if self.two_level and columns.start % SUPER_BLOCK:
            return self.with_one_level(framework).slice_columns(columns, framework)
        used, group_index = np.unique(self.column_groups()[columns], return_inverse=True)
        runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
        tables: dict[str, Any] = {
            name: join([t[:, run[0] : run[-1] + 1] for run in runs], 1, t.dtype.name, framework)
            for name, t in self.tables(GROUP_TABLES).items()
        }
        blocks = slice(columns.start // SUPER_BLOCK, count_groups(columns.stop, SUPER_BLOCK))
        tables |= {name: t[:, blocks] for name, t in self.tables(SUPER_TABLES).items()}
        index = unless_consecutive(group_index, len(used), self.group_size)
        return replace(self, codes=self.codes[:, columns], group_index=index, **tables)


def rows_repeat(table: HostArray, run: int) -> bool:
    """Whether each run of that many rows, from the first, holds the same bits in every row."""
    words = table.view(f"u{table.itemsize}")
    return np.array_equal(words, words[np.arange(len(words)) // run * run])


def default_zero(bits: int, offsets: object) -> int:
    return 1 << (bits - 1) if offsets is None else 0


def count_groups(k: int, group_size: int | None) -> int:
    return -(-k // (group_size or k))


def consecutive_groups(k: int, group_size: int | None) -> HostArray:
    return np.arange(k, dtype=np.int32) // min(group_size or k, k)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def check_format(bits: Any, group_size: Any) -> tuple[int, int | None]:
    if not is_integer(bits) or bits not in INTEGER_BITS:
        raise ValueError(f"bits={bits!r}: use 2, 3, 4, 5, 6 or 8")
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


def unless_consecutive(index: HostArray, groups: int, group_size: int | None) -> HostArray | None:
    consecutive = consecutive_groups(len(index), group_size)
    if groups == consecutive[-1] + 1 and np.array_equal(index, consecutive):
        return None
    return index.astype(np.int32)
