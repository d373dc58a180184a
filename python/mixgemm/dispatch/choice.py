"""The tile that a call runs on: the caller's own, else a tuned one, else the cost model's."""

from functools import lru_cache

import numpy as np

from mixgemm.dispatch import tuned
from mixgemm.dispatch.cost import estimate
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.kernels import multiplying_warps
from mixgemm.dispatch.legal import legal_tiles, require_legal
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile, parse_tile

# Every block quantizes the tokens for itself. Past this many chunks a warp, that takes longer than
# a kernel of its own.
_MOST_FUSED_CHUNKS = 6
_MOST_FUSED_BYTES = 16 << 10


def choose_tile(problem: Problem, gpu: Gpu, tile: Tile | str | None = None) -> Tile:
    if tile is None:
        return _automatic_tile(problem, gpu)
    if isinstance(tile, str):
        tile = parse_tile(tile)
    if not isinstance(tile, Tile):
        raise TypeError(f"tile is {tile!r}; use a mixgemm.Tile, its text, or None")
    require_legal(tile, problem, gpu)
    return tile


def ranked_tiles(problem: Problem, gpu: Gpu) -> tuple[Tile, ...]:
    """The legal tiles, cheapest first."""
    costs = estimate(problem, gpu)
    ranked = tuple(costs.tiles[i] for i in np.argsort(costs.microseconds, kind="stable"))
    if not problem.batch_invariant:
        return ranked
    invariant = set(legal_tiles(problem, gpu))
    return tuple(tile for tile in ranked if tile in invariant)


def fuses_quantizer(problem: Problem, tile: Tile) -> bool:
    return (
        tile.family in ("decode", "dp4a")
        and tile.split_k == 1
        and problem.m <= tile.threadblock[0]
        and problem.m * problem.k <= _MOST_FUSED_BYTES
        and problem.m * problem.chunks <= _MOST_FUSED_CHUNKS * multiplying_warps(tile)
    )


@lru_cache(maxsize=1 << 16)
def _automatic_tile(problem: Problem, gpu: Gpu) -> Tile:
    return tuned.lookup(problem, gpu) or ranked_tiles(problem, gpu)[0]


tuned.on_change(_automatic_tile.cache_clear)
