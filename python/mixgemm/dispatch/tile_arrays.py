"""What the cost model needs to know of a layer's legal tiles, as arrays with an entry per tile."""

import copy
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mixgemm.catalog.kernels import Kernel
from mixgemm.catalog.tiles import STREAMING_FAMILIES
from mixgemm.dispatch import resources
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.legal import layer_of, tile_kernels
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile

Values = NDArray[np.float64]

# Dense 16-bit multiply-adds of one SM in a cycle, with float32 accumulators.
_MMA_RATES = {80: 1024, 86: 256, 89: 256, 120: 256}
_WGMMA_RATE = 2048
_MMA_TOKENS = 8
_WIDEST_COMMON_TILE = 128  # in tokens; every format has one


class TileArrays:
    def __init__(self, layer: Problem, gpu: Gpu) -> None:
        by_tile = tile_kernels(layer, gpu)
        self.tiles = tiles = np.array(list(by_tile), object)
        kernels = by_tile.values()
        self.cost_rows = np.array([cost_row(kernel) for kernel in kernels], object)
        self.m, self.n, self.k = np.array([t.threadblock for t in tiles], float).T
        self.split = np.array([t.split_k for t in tiles], float)
        self.slices = np.array([resources.slices(t) for t in tiles], float)
        self.warps = np.array([resources.multiplying_warps(t) for t in tiles], float)
        self.streaming = np.array([t.family in STREAMING_FAMILIES for t in tiles])
        self.in_flight = np.array([t.stages for t in tiles], float) - ~self.streaming
        self.starves = np.array([_starves(*pair) for pair in zip(tiles, kernels, strict=True)])
        self.persistent = np.array([resources.may_persist(t) for t in tiles])
        self.clustered = np.array([resources.splits_in_cluster(t, gpu) for t in tiles])
        self.second_kernel = (self.split > 1) & ~self.clustered
        # A cluster stays within one GPC of about 16 SMs, and the remainder of each is lost.
        whole_gpcs = gpu.sms // 16 * (16 // self.split * self.split) - 8
        self.sms = np.where(self.clustered & (self.split > 2), whole_gpcs, gpu.sms).clip(min=1)
        self.max_fused_tokens = np.array(
            [resources.max_fused_tokens(t, k, layer, gpu) for t, k in by_tile.items()]
        )
        self.tensor_rate = np.array([tensor_rate(t, gpu) for t in tiles], float)
        self.resident = np.array(
            [resources.resident_blocks(t, k, layer, gpu) for t, k in by_tile.items()], float
        )
        self.unpacking = np.array([k.unpacking for k in kernels], float)

    def too_wide(self, m: Values | int) -> NDArray[np.bool_]:
        """Whether a narrower tile does the same with less padding."""
        has_idle_mma = self.streaming & (m <= self.m - _MMA_TOKENS)
        saves_no_tile = np.ceil(m / self.m) == np.ceil(m / _WIDEST_COMMON_TILE)
        return np.asarray(has_idle_mma | ((self.m > _WIDEST_COMMON_TILE) & saves_no_tile))

    def where(self, wanted: NDArray[np.bool_]) -> "TileArrays":
        part = copy.copy(self)
        vars(part).update({name: array[wanted] for name, array in vars(self).items()})
        return part


def tile_arrays(problem: Problem, gpu: Gpu) -> TileArrays:
    return _tile_arrays(layer_of(problem), gpu)


def _starves(tile: Tile, kernel: Kernel) -> bool:
    """A wgmma loop that scales its sums holds two stages, so three cannot hide a load's latency."""
    scales_sums = kernel.input.drains or kernel.format.scales.kind != "channel"
    return tile.family == "wgmma" and kernel.input.quantized and scales_sums and tile.stages <= 3


def tile_name(kernel: Kernel) -> str:
    """The kernel's tile and kind of input, whatever the format."""
    return f"{kernel.spec.name}_{'byte' if kernel.input.quantized else 'float'}"


def cost_row(kernel: Kernel) -> str:
    """The kernel's row in costs.csv."""
    return "+".join(filter(None, (tile_name(kernel), _extra_work(kernel))))


def _extra_work(kernel: Kernel) -> str | None:
    """What its main loop does beyond int4's or int8's, which slows some tiles more than others."""
    code, scales = kernel.format
    if kernel.input.quantized:
        return "unpacking" if kernel.input.fp8 and code.name != "e4m3" else None
    if scales.kind in ("decoded", "group_offset", "affine"):
        return "decoding"
    is_common = code.name in ("int4", "int8") and scales.kind != "small_group"
    return None if is_common else "unpacking"


_tile_arrays = lru_cache(maxsize=512)(TileArrays)


def tensor_rate(tile: Tile, gpu: Gpu) -> int:
    return _WGMMA_RATE if tile.family == "wgmma" else _MMA_RATES.get(gpu.arch, _MMA_RATES[80])
