"""The tiles that can run a grouped product. The experts give enough blocks, so none splits K."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from mixgemm.catalog.expert_kernels import SUMMING, expert_kernels_for
from mixgemm.catalog.formats import FORMATS
from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.resources import (
    blocks_by_shared_memory,
    multiplying_warps,
    shared_bytes,
    slices,
)
from mixgemm.dispatch.tile import Tile

# Warps, or warpgroups, side by side along N and K.
_ARRANGEMENTS = {
    "decode": [(1, 2), (1, 4), (1, 8), (1, 16), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2)],
    "mma": [(1, 1)],
    "wgmma": [(2, 1), (3, 1), (4, 1)],
}
_MAX_STAGES = 8


@lru_cache(maxsize=512)
def expert_tile_kernels(
    product: Problem, gpu: Gpu, scheduler: str, top_k: int = 1
) -> dict[Tile, Kernel]:
    if gpu.only_kernels is not None:
        raise RuntimeError(
            "the kernels for experts are compiled on demand, and none can be; `mixgemm info` says "
            "why"
        )
    tiles = {
        tile: kernel
        for kernel in expert_kernels_for(FORMATS[product.format], product.kernel_input, scheduler)
        if gpu.hopper or not kernel.needs_hopper
        for shaped in _shapes(kernel, product, top_k)
        for tile in _with_stages(shaped, product, gpu)
        if shared_bytes(tile, product, gpu, grouped=True) <= gpu.shared_bytes_per_block
    }
    return _of_one_order(tiles) if product.batch_invariant else tiles


def _shapes(kernel: Kernel, product: Problem, top_k: int) -> Iterator[Tile]:
    spec = kernel.spec
    m, n, k = spec.threadblock
    arrangements, sharers = _ARRANGEMENTS[spec.family], 1
    if kernel.scheduler == SUMMING:
        arrangements, sharers = [(1, top_k * each) for each in (1, 2, 3, 4, 8)], top_k
    for along_n, along_k in arrangements:
        tile = Tile((m, n * along_n, k * along_k), spec.warp, spec.stages, 1, spec.family)
        if multiplying_warps(tile) <= spec.max_warps and along_k <= sharers * product.chunks:
            yield tile


def _with_stages(tile: Tile, product: Problem, gpu: Gpu) -> Iterator[Tile]:
    """A wgmma pipeline is as long as fits in a whole SM, and in half of one."""
    if tile.family != "wgmma":
        yield tile
        return
    lengths = [replace(tile, stages=stages) for stages in range(_MAX_STAGES, 1, -1)]
    for blocks in (1, 2) if multiplying_warps(tile) <= 8 and tile.warp[0] <= 64 else (1,):
        for longest in lengths:
            size = shared_bytes(longest, product, gpu, grouped=True)
            if blocks_by_shared_memory(size, gpu) >= blocks:
                yield longest
                break


def _of_one_order(tiles: dict[Tile, Kernel]) -> dict[Tile, Kernel]:
    """For batch invariance: staged tiles that add in one order, of the newest family."""

    def order(tile: Tile) -> tuple[bool, int, str]:
        return tile.family != "wgmma", slices(tile), tiles[tile].main_loop

    staged = [tile for tile in tiles if tile.family != "decode"]
    best = min(map(order, staged), default=None)
    return {tile: tiles[tile] for tile in staged if order(tile) == best}
