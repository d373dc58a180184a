"""The tile that a call runs on: the caller's own, else a tuned one, else the cost model's."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mixgemm.dispatch import tuned
from mixgemm.dispatch.cost import estimate
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.kernels import max_fused_tokens
from mixgemm.dispatch.listing import legal_tiles, require_legal
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import STREAMING_FAMILIES, Tile, parse_tile

# Few tokens of a weight this large are bound by memory, which a part of the GPU cannot saturate.
_FEW_TOKENS, _MIN_BYTES_TO_FILL, _MIN_FILL = 8, 1 << 20, 2 / 3
# The streaming families read the weight again for each tile of tokens. Past this many bytes they
# are bound by L2 on any GPU, whatever weights fitted to one GPU say.
_MAX_BYTES_READ_AGAIN = 64 << 20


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
    must_fill = problem.m <= _FEW_TOKENS and problem.weight_bytes >= _MIN_BYTES_TO_FILL
    underfilled = must_fill & (costs.blocks < _MIN_FILL * gpu.sms)
    order = np.lexsort((costs.microseconds, underfilled | _rereads(problem, costs.tiles)))
    ranked = tuple(costs.tiles[i] for i in order)
    if not problem.batch_invariant:
        return ranked
    invariant = set(legal_tiles(problem, gpu))
    return tuple(tile for tile in ranked if tile in invariant)


def fuses_quantizer(problem: Problem, gpu: Gpu, tile: Tile) -> bool:
    return problem.m <= max_fused_tokens(tile, problem, gpu)


def _rereads(problem: Problem, tiles: tuple[Tile, ...]) -> NDArray[np.bool_]:
    most_passes = 2 + _MAX_BYTES_READ_AGAIN // problem.weight_bytes
    return np.array(
        [
            t.family in STREAMING_FAMILIES and problem.m > most_passes * t.threadblock[0]
            for t in tiles
        ]
    )


@lru_cache(maxsize=1 << 16)
def _automatic_tile(problem: Problem, gpu: Gpu) -> Tile:
    return tuned.lookup(problem, gpu) or ranked_tiles(problem, gpu)[0]


tuned.on_change(_automatic_tile.cache_clear)
