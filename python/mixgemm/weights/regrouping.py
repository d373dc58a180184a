"""Turns any assignment of columns to groups into the equal, consecutive groups of the kernels."""

from typing import NamedTuple, TypeVar

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.catalog.formats import CHUNK

STEP_DEPTH = 16

_Number = TypeVar("_Number", int, HostArray)


class Regrouping(NamedTuple):
    k: int
    group_size: int
    source_groups: HostArray  # the plain group behind each packed one, or -1
    columns: HostArray | None  # the plain column behind each packed one, or -1; None if unmoved


def round_up(value: _Number, multiple: int) -> _Number:
    rounded: _Number = -(-value // multiple) * multiple
    return rounded


def regroup(group_index: HostArray, groups: int, bits: int, record_bytes: int) -> Regrouping:
    """`record_bytes` is the size of one channel's scale, zero and offset."""
    sizes = np.bincount(group_index, minlength=groups)
    in_place = bool(
        sizes.all() and (np.diff(group_index) >= 0).all() and not (sizes[:-1] % STEP_DEPTH).any()
    )
    # An unused group still gets a record, so that unpacking can return it.
    extents = np.maximum(sizes, 1)
    if in_place and groups > 1:
        group_size = int(np.gcd.reduce(sizes[:-1]))
    else:
        group_size = _smallest_group_size(extents, bits, record_bytes)

    return lay_out(group_index, groups, _packed_depth(extents, group_size), group_size, in_place)


def lay_out(
    group_index: HostArray, groups: int, k: int, group_size: int, in_place: bool = False
) -> Regrouping:
    """Pads each group to a multiple of `group_size`, in `k` packed columns that have room."""
    sizes = np.bincount(group_index, minlength=groups)
    padded = round_up(np.maximum(sizes, 1), group_size)
    source_groups = np.full(-(-k // group_size), -1, np.int32)
    source_groups[: padded.sum() // group_size] = np.repeat(np.arange(groups), padded // group_size)
    if in_place:
        return Regrouping(k, min(group_size, k), source_groups, None)

    order = np.argsort(group_index, kind="stable")
    padding_before: HostArray = np.cumsum(padded - sizes) - (padded - sizes)
    columns = np.full(k, -1, np.int32)
    columns[np.arange(len(order)) + padding_before[group_index[order]]] = order
    return Regrouping(k, min(group_size, k), source_groups, columns)


def recover_group_index(regrouping: Regrouping, k: int) -> HostArray:
    groups = regrouping.source_groups.repeat(regrouping.group_size)[: regrouping.k]
    if regrouping.columns is None:
        return groups[:k]
    real = regrouping.columns >= 0
    group_index = np.empty(k, np.int32)
    group_index[regrouping.columns[real]] = groups[real]
    return group_index


def _packed_depth(extents: HostArray, group_size: int) -> int:
    return round_up(int(round_up(extents[:-1], group_size).sum() + extents[-1]), CHUNK)


def _smallest_group_size(extents: HostArray, bits: int, record_bytes: int) -> int:
    def channel_bytes(group_size: int) -> int:
        k = _packed_depth(extents, group_size)
        return k * bits // 8 + -(-k // group_size) * record_bytes

    return min(range(round_up(int(extents.max()), STEP_DEPTH), 0, -STEP_DEPTH), key=channel_bytes)
