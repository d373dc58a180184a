"""The tiles that a call may name."""

import math
from collections.abc import Collection

from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.invariance import invariant_tiles
from mixgemm.dispatch.legal import tile_kernels
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile


def legal_tiles(problem: Problem, gpu: Gpu) -> tuple[Tile, ...]:
    """With `batch_invariant`, only those that add in the one order chosen for this weight."""
    if problem.batch_invariant:
        return invariant_tiles(problem, gpu)
    return tuple(tile_kernels(problem, gpu))


def require_legal(tile: Tile, problem: Problem, gpu: Gpu) -> None:
    call = "this batch-invariant call" if problem.batch_invariant else "this call"
    require_listed(tile, legal_tiles(problem, gpu), call, gpu)


def require_listed(tile: Tile, listed: Collection[Tile], call: str, gpu: Gpu) -> None:
    if tile in listed:
        return
    nearest = sorted(listed, key=lambda other: _distance(tile, other))[:3]
    raise ValueError(
        f"tile {tile} cannot run {call} on the {gpu.name}; the nearest that can are "
        f"{', '.join(map(str, nearest))} (mixgemm.tiles lists them all)"
    )


def _distance(a: Tile, b: Tile) -> float:
    sizes = zip(
        (*a.threadblock, *a.warp, a.stages, a.split_k),
        (*b.threadblock, *b.warp, b.stages, b.split_k),
        strict=True,
    )
    return sum(abs(math.log2(x / y)) for x, y in sizes) + 3 * (a.family != b.family)
