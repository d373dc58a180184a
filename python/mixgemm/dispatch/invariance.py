"""Batch invariance: one order of addition for each weight, whatever the number of tokens."""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch.cost import estimate
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.legal import layer_of, tile_kernels
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.resources import slices
from mixgemm.dispatch.tile import Tile
from mixgemm.dispatch.tile_arrays import tile_arrays

_TYPICAL_BATCHES = np.array([1, 8, 32, 128, 512, 2048], float)[:, None]


def invariant_tiles(problem: Problem, gpu: Gpu) -> tuple[Tile, ...]:
    return _invariant_tiles(layer_of(problem), gpu)


def _order_of_addition(tile: Tile, kernel: Kernel) -> tuple[str, int, int]:
    """Tiles that agree in this differ only in which tokens and channels share a block."""
    return kernel.main_loop, slices(tile), tile.split_k


@lru_cache(maxsize=512)
def _invariant_tiles(layer: Problem, gpu: Gpu) -> tuple[Tile, ...]:
    """Those of the order that costs least over small and large batches together."""
    arrays = tile_arrays(layer, gpu)
    tiles, times = arrays.tiles, np.log(estimate(layer, gpu, arrays, _TYPICAL_BATCHES).microseconds)
    orders, kernels = defaultdict(list), tile_kernels(layer, gpu)
    for index, tile in enumerate(tiles):
        orders[_order_of_addition(tile, kernels[tile])].append(index)
    best = min(orders.values(), key=lambda members: float(times[:, members].min(axis=1).sum()))
    return tuple(tiles[index] for index in best)
