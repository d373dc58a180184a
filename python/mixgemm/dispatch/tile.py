"""How a product is cut into blocks and warps."""

import operator
import re
from dataclasses import dataclass

from mixgemm.catalog.tiles import FAMILIES, Shape

_TEXT = re.compile(r"(\w+):(\d+)x(\d+)x(\d+)/(\d+)x(\d+)x(\d+)/s(\d+)/k(\d+)")


@dataclass(frozen=True)
class Tile:
    """A kernel and its launch. Shapes are (M, N, K): tokens, output channels and depth.

    `warp` is a warpgroup's shape in the wgmma family. `str(tile)` may be passed for a tile.
    """

    threadblock: Shape = (16, 128, 64)
    warp: Shape = (16, 32, 64)
    stages: int = 4
    split_k: int = 1
    family: str = "mma"

    def __post_init__(self) -> None:
        for name in ("threadblock", "warp"):
            object.__setattr__(self, name, _shape(name, getattr(self, name)))
        for name in ("stages", "split_k"):
            object.__setattr__(self, name, positive_integer(name, getattr(self, name)))
        if self.family not in FAMILIES:
            raise ValueError(f"family is {self.family!r}; use one of {', '.join(FAMILIES)}")

    def __str__(self) -> str:
        block, warp = ("x".join(map(str, shape)) for shape in (self.threadblock, self.warp))
        return f"{self.family}:{block}/{warp}/s{self.stages}/k{self.split_k}"


def parse_tile(text: str) -> Tile:
    match = _TEXT.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(
            f"tile is {text!r}; write family:threadblock/warp/stages/split, as in '{Tile()}'"
        )
    m, n, k, warp_m, warp_n, warp_k, stages, split_k = map(int, match.groups()[1:])
    return Tile((m, n, k), (warp_m, warp_n, warp_k), stages, split_k, match[1])


def as_tile(tile: Tile | str) -> Tile:
    if isinstance(tile, str):
        return parse_tile(tile)
    if not isinstance(tile, Tile):
        raise TypeError(f"tile is {tile!r}; use a mixgemm.Tile, its text, or None")
    return tile


def positive_integer(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; use a positive integer") from None
    if count < 1:
        raise ValueError(f"{name} is {value!r}; use a positive integer")
    return count


def _shape(name: str, value: Shape) -> Shape:
    try:
        m, n, k = value
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r}; use three sizes (M, N, K)") from None
    size = f"a size in {name}"
    return positive_integer(size, m), positive_integer(size, n), positive_integer(size, k)
