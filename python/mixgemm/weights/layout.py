"""The description that turns a flat array of bytes back into a weight."""

import json
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from mixgemm.weights.plain import PlainWeight


class Packing(NamedTuple):
    """A GPU weight as the kernels see it; csrc/core/storage.h has the picture."""

    k: int
    group_size: int  # 0 if the main loop needs no scales
    zeros: str | None  # their type in the records, which leave out the usual zero point
    gathered: bool
    small_bfloat16_scales: bool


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
        )

    @cached_property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def __str__(self) -> str:
        return self.text


@cache
def parse_layout(text: str) -> WeightLayout:
    """The inverse of `str`, for interfaces that carry only plain values."""
    *fields, packing = json.loads(text)
    return replace(WeightLayout(*fields), packing=packing and Packing(*packing))
