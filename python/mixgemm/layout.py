"""The description that turns a flat array of bytes back into a weight."""

import json
from dataclasses import astuple, dataclass
from functools import cache

from mixgemm.codes import PlainWeight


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

    def __str__(self) -> str:
        return json.dumps(astuple(self))


@cache
def parse_layout(text: str) -> WeightLayout:
    """The inverse of `str`, for interfaces that carry only plain values."""
    return WeightLayout(*json.loads(text))
