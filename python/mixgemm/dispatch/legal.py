"""The tiles that can run a product. None of it depends on M: a tile runs any number of tokens."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product

from mixgemm.catalog.formats import CHUNK, FORMATS, general_format
from mixgemm.catalog.kernels import Kernel, kernels_for
from mixgemm.catalog.tiles import Spec
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.resources import (
    blocks_by_shared_memory,
    multiplying_warps,
    shared_bytes,
    slices,
)
from mixgemm.dispatch.tile import Tile

_SPLITS = (2, 3, 4, 8)
_MAX_TOKENS_TO_SPLIT_FAR = (
    128  # beyond it, the partial sums take longer to exchange than a split saves
)
# Warps, or warpgroups, side by side along N and K: in any tile, and in unsplit ones only.
_STREAMING = (
    [(1, 4), (1, 5), (1, 6), (1, 8), (2, 2), (2, 8)],
    [(1, 1), (1, 2), (1, 3), (1, 12), (1, 16), (2, 4), (4, 1)],
)
_ARRANGEMENTS = {
    "decode": _STREAMING,
    "dp4a": _STREAMING,
    "mma": ([(1, 1)], []),
    "wgmma": ([(1, 2), (1, 3), (2, 1), (3, 1)], [(1, 1), (2, 2)]),
}
_MAX_STAGES = 8


def runnable(problem: Problem, gpu: Gpu) -> Problem:
    """Where no kernel multiplies the input's codes, they are widened to float16 first."""
    if not problem.quantized_input or _candidates(problem, gpu):
        return problem
    return problem._replace(input="fp16")


def tile_kernels(problem: Problem, gpu: Gpu) -> dict[Tile, Kernel]:
    return _tile_kernels(layer_of(problem), gpu)


def layer_of(problem: Problem) -> Problem:
    """What is left of a problem without its batch."""
    return problem._replace(m=0, batch_invariant=False)


@lru_cache(maxsize=512)
def _tile_kernels(layer: Problem, gpu: Gpu) -> dict[Tile, Kernel]:
    return {
        tile: kernel
        for kernel in _kernels(layer, gpu)
        for shaped in _shapes(kernel.spec)
        if _has_work(shaped, layer) and _may_win(shaped, layer)
        for tile in _with_stages(shaped, layer, gpu)
        if shared_bytes(tile, layer, gpu) <= gpu.shared_bytes_per_block
    }


def _candidates(layer: Problem, gpu: Gpu) -> list[Kernel]:
    """One per tile. The general format's stand in only where the weight's own cannot be had."""
    format, input = FORMATS[layer.format], layer.kernel_input
    candidates = kernels_for(format, input)
    if gpu.only_kernels is not None:
        candidates = kernels_for(general_format(format), input) + candidates
    usable = (k for k in candidates if gpu.can_run(k) and (gpu.hopper or not k.needs_hopper))
    return list({kernel.spec.name: kernel for kernel in usable}.values())


def _kernels(layer: Problem, gpu: Gpu) -> list[Kernel]:
    if kernels := _candidates(layer, gpu):
        return kernels
    raise RuntimeError(
        f"{layer.format} weights with {layer.input} input have no prebuilt kernel, and none can be "
        "compiled; `mixgemm info` says why"
    )


@cache
def _shapes(spec: Spec) -> tuple[Tile, ...]:
    """The kernel's warps side by side along N and K, in each split."""
    smallest = Tile(spec.threadblock, spec.warp, spec.stages, 1, spec.family)
    m, n, k = smallest.threadblock
    always, unsplit = _ARRANGEMENTS[smallest.family]
    splits = _SPLITS if m <= _MAX_TOKENS_TO_SPLIT_FAR else _SPLITS[:1]
    tiles = (
        replace(smallest, threadblock=(m, n * along_n, k * along_k), split_k=split)
        for (along_n, along_k), split in [*product(always + unsplit, [1]), *product(always, splits)]
        if along_k == 1 or k == CHUNK
    )
    return tuple(tile for tile in tiles if multiplying_warps(tile) <= spec.max_warps)


def _has_work(tile: Tile, layer: Problem) -> bool:
    """Leaves out tiles in which some block or warp would get none of K."""
    return tile.split_k * (1 if tile.family == "mma" else slices(tile)) <= layer.chunks


def _may_win(tile: Tile, layer: Problem) -> bool:
    """Leaves out two arrangements of warpgroups that the cost model rates above their speed."""
    if tile.family != "wgmma":
        return True
    unpacks = not layer.quantized_input or layer.bits < 8
    hides_no_unpacking = unpacks and multiplying_warps(tile) == 4 and tile.warp[0] <= 64
    shortens_the_pipeline = not layer.quantized_input and slices(tile) > 2
    return not (hides_no_unpacking or shortens_the_pipeline)


def _with_stages(tile: Tile, layer: Problem, gpu: Gpu) -> Iterator[Tile]:
    """A wgmma pipeline is as long as fits: in a whole SM, or in half, which leaves room for two."""
    if tile.family != "wgmma":
        yield tile
        return
    blocks_wanted = 1
    for stages in range(_MAX_STAGES, 1, -1):
        longer = replace(tile, stages=stages)
        blocks = blocks_by_shared_memory(shared_bytes(longer, layer, gpu), gpu)
        if blocks >= blocks_wanted:
            yield longer
            if blocks >= 2:
                return
            blocks_wanted = 2
