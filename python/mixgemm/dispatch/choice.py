"""The tile that a call runs on: the caller's own, else a tuned one, else the cost model's."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mixgemm.dispatch import tuned
from mixgemm.dispatch.cost import estimate
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.listing import legal_tiles, require_legal
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile, as_tile
from mixgemm.dispatch.tile_arrays import TileArrays, Values, tile_arrays

# Few tokens of a weight this large are bound by memory, which a part of the GPU cannot saturate.
_FEW_TOKENS, _MIN_BYTES_TO_FILL, _MIN_FILL = 8, 1 << 20, 2 / 3
# The streaming families read the weight again for each tile of tokens. Past this many bytes they
# are bound by L2 on any GPU, whatever weights fitted to one GPU say.
_MAX_BYTES_READ_AGAIN = 64 << 20
_LAST_RESORT = 1e6  # the factor on the cost of a tile that breaks a rule

# The model chooses at these numbers of tokens, and a batch takes the choice at the next one. They
# are so close that no tile starts another row of blocks in between.
_SMALL_BATCHES = (*range(1, 16), *range(16, 256, 8))
_LARGE_BATCHES = tuple(range(256, 16384 + 1, 16))
_BATCHES = _SMALL_BATCHES + _LARGE_BATCHES
# Only the tiles that come near the best at one of these are tried at every large batch.
_SCREENING_BATCHES = np.geomspace(256, 16384, 25).round()
_NEAR_THE_BEST = 1.08


class Chooser:
    """One layer's automatic tile for any number of tokens, as a look-up of a microsecond or two."""

    def __init__(self, layer: Problem, gpu: Gpu) -> None:
        self._tuned = tuned.winners(layer, gpu)
        self._modelled = _modelled_choices(layer, gpu)

    def __call__(self, m: int) -> Tile:
        return (self._tuned and tuned.nearest(self._tuned, m)) or self.modelled(m)

    def modelled(self, m: int) -> Tile:
        return self._modelled[min(bisect_left(_BATCHES, m), len(_BATCHES) - 1)]

    def all_choices(self) -> set[Tile]:
        return {*self._modelled, *(tile for _, tile in self._tuned)}


def chooser(problem: Problem, gpu: Gpu) -> Chooser:
    return _chooser(problem._replace(m=0), gpu)


def choose_tile(problem: Problem, gpu: Gpu, tile: Tile | str | None = None) -> Tile:
    if tile is None:
        return chooser(problem, gpu)(problem.m)
    tile = as_tile(tile)
    require_legal(tile, problem, gpu)
    return tile


def ranked_tiles(problem: Problem, gpu: Gpu) -> tuple[Tile, ...]:
    """The legal tiles: the cost model's choice, and then the others from the cheapest."""
    arrays = _candidates(problem, gpu)
    order = np.argsort(_scores(problem, gpu, arrays, np.array([problem.m]))[0], kind="stable")
    choice = chooser(problem, gpu).modelled(problem.m)
    return tuple(dict.fromkeys([choice, *(arrays.tiles[i] for i in order)]))


def _candidates(layer: Problem, gpu: Gpu) -> TileArrays:
    arrays = tile_arrays(layer, gpu)
    if not layer.batch_invariant:
        return arrays
    listed = set(legal_tiles(layer, gpu))
    return arrays.where(np.array([tile in listed for tile in arrays.tiles]))


def _scores(layer: Problem, gpu: Gpu, arrays: TileArrays, batches: NDArray[np.generic]) -> Values:
    """[batch, tile]: the model's microseconds, raised for tiles that break a rule."""
    m = batches.astype(float)[:, None]
    costs = estimate(layer, gpu, arrays, m)
    must_fill = (m <= _FEW_TOKENS) & (layer.weight_bytes >= _MIN_BYTES_TO_FILL)
    underfills = must_fill & (costs.blocks < _MIN_FILL * gpu.sms)
    max_passes = 2 + _MAX_BYTES_READ_AGAIN // layer.weight_bytes
    rereads = arrays.streaming & (m > max_passes * arrays.m)
    unfit = underfills | rereads | arrays.starves | arrays.too_wide(m)
    return costs.microseconds * np.where(unfit, _LAST_RESORT, 1)


@lru_cache(maxsize=1024)
def _modelled_choices(layer: Problem, gpu: Gpu) -> list[Tile]:
    """A tile for each of _BATCHES."""
    every = _candidates(layer, gpu)
    screened = _scores(layer, gpu, every, _SCREENING_BATCHES)
    near = screened <= _NEAR_THE_BEST * screened.min(axis=1, keepdims=True)
    return [
        arrays.tiles[index]
        for arrays, batches in (
            (every, _SMALL_BATCHES),
            (every.where(near.any(axis=0)), _LARGE_BATCHES),
        )
        for index in _scores(layer, gpu, arrays, np.array(batches)).argmin(axis=1).tolist()
    ]


_chooser = lru_cache(maxsize=1024)(Chooser)
tuned.on_change(_chooser.cache_clear)
