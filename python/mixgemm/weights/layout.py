"""The description that turns a flat array of bytes back into a weight."""

import json
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from mixgemm.catalog.formats import Planes
from mixgemm.weights.code_types import code_name
from mixgemm.weights.plain import GROUP_TABLES, PlainWeight, count_groups
from mixgemm.weights.two_level import SUPER_BLOCK


class Packing(NamedTuple):
    """A GPU weight as the kernels see it; csrc/core/storage.h has the picture."""

    k: int
    group_size: int  # 0 if the main loop needs no scales
    zeros: str | None  # their type in the records, which leave out the usual zero point
    gathered: bool
    small_bfloat16_scales: bool
    widened_scales: str | None = None  # their type in the records, if the kernels lack their own
    global_scales: bool = False  # whether they have an array of their own


@dataclass(frozen=True)
class WeightLayout:
    """Types are None for arrays that the weight lacks."""

    n: int
    k: int
    bits: int
    group_size: int | None
    groups: int
    scales: str | None
    zeros: str | None
    offsets: str | None
    indexed: bool
    nbytes: int = 0
    packing: Packing | None = None  # None on the CPU
    # Released layouts end here, so the rest need defaults.
    code_type: str = "int"
    two_level: bool = False
    block_scales: bool = False  # whether a scale that neighbouring channels share is stored once

    @staticmethod
    def of(plain: PlainWeight) -> "WeightLayout":
        n, k = plain.codes.shape
        types = {name: table.dtype.name for name, table in plain.tables().items()}
        return WeightLayout(
            n,
            k,
            plain.bits,
            plain.group_size,
            plain.groups,
            types.get("scales"),
            types.get("zeros"),
            types.get("offsets"),
            plain.group_index is not None,
            code_type=plain.code_type,
            two_level=plain.two_level,
        )

    @property
    def code_name(self) -> str:
        return code_name(self.code_type, self.bits)

    @property
    def planes(self) -> Planes:
        """What a GPU weight's records hold."""
        assert self.packing is not None
        if not self.packing.group_size:
            return None, None, None
        if self.two_level:
            return "two_level", None, self.offsets and "two_level"
        scales = "block" if self.block_scales else self.packing.widened_scales or self.scales
        return scales, self.packing.zeros, self.offsets

    def tables(self) -> dict[str, tuple[str, int]]:
        """The type and the columns of each table of the plain weight."""
        tables = {name: (t, self.groups) for name in GROUP_TABLES if (t := getattr(self, name))}
        if self.two_level:
            blocks = count_groups(self.k, SUPER_BLOCK)
            tables |= {f"super_{name}": ("float16", blocks) for name in tables}
        if self.code_type != "int":
            tables["global_scale"] = "float32", 1
        return tables

    @cached_property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def __str__(self) -> str:
        return self.text


@cache
def parse_layout(text: str) -> WeightLayout:
    """The inverse of `str`, for interfaces that carry only plain values."""
    layout = WeightLayout(*json.loads(text))
    return replace(layout, packing=layout.packing and Packing(*layout.packing))
