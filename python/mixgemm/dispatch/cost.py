"""The cost model: every legal tile's time, from its blocks, waves and traffic.

Several limits act at once (DRAM, L2, an SM's own bandwidth, its tensor cores, its issue slots, and
the latency of a warp's chain of loads), and the time is a soft maximum of them plus what a launch
and its epilogues add. Each term is counted from the tile and the GPU's description, and weighted by
its kernel's row of costs.csv, which `python -m bench.fit` derives from timings.
"""

import csv
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mixgemm.dispatch import kernels as shapes
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.legal import blocks_by_shared_memory, layer_of, tile_kernels
from mixgemm.dispatch.problem import CHUNK, STRIP, Problem
from mixgemm.dispatch.tile import Tile

Values = NDArray[np.float64]  # one for each tile

LIMITS = ("dram", "l2", "sm_bandwidth", "tensor_cores", "issue_slots", "latency")
EXTRAS = (
    "launch",
    "no_overlap",
    "waves",
    "epilogue",
    "cluster",
    "exchange",
    "second_kernel",
    "warps",
    "crowding",
    "last_block",
    "turns",
    "chain",
    "first_stages",
    "quantizer",
    "fused_quantizer",
)
TERMS = LIMITS + EXTRAS
SOFTNESS = 3  # the limits combine as a norm of this order

_L2_BYTES_PER_CYCLE = 24  # for each SM, when all are loading
_SM_BYTES_PER_CYCLE = 48
_LOAD_CYCLES = 700
_UNPACKING = {"small_group": 1.6, "affine": 2.5}  # instructions a weight, against the other modes
# Dense 16-bit multiply-adds of one SM in a cycle, with float32 sums.
_MMA_RATES = {80: 1024, 86: 256, 89: 256, 120: 256}
_WGMMA_RATE = 2048


@dataclass(frozen=True)
class Costs:
    tiles: tuple[Tile, ...]
    blocks: Values
    waves: Values
    terms: Values  # [term, tile], in microseconds

    @property
    def microseconds(self) -> Values:
        return combine(self.terms)


def combine(terms: Values) -> Values:
    limits, extras = terms[: len(LIMITS)], terms[len(LIMITS) :]
    return np.asarray((limits**SOFTNESS).sum(axis=0) ** (1 / SOFTNESS) + extras.sum(axis=0))


def estimate(problem: Problem, gpu: Gpu) -> Costs:
    counted = count_terms(problem, gpu)
    weights = _layer_tiles(layer_of(problem), gpu).weights
    return Costs(counted.tiles, counted.blocks, counted.waves, counted.terms * weights)


def count_terms(problem: Problem, gpu: Gpu) -> Costs:
    """The terms before their weights."""
    t = _layer_tiles(layer_of(problem), gpu)
    m, element = max(problem.m, 1), 1 if problem.integer else 2
    token_tiles, channel_tiles = np.ceil(m / t.m), np.ceil(problem.strips * STRIP / t.n)
    blocks = token_tiles * channel_tiles * t.split
    per_sm = np.ceil(blocks / t.sms)  # on the busiest one
    together = np.minimum(per_sm, t.resident)
    waves = np.ceil(per_sm / t.resident)

    depth = np.ceil(problem.chunks / t.split) * CHUNK
    turns = np.ceil(depth / t.k)
    tokens = m / token_tiles
    block_bytes = depth * (
        t.n * problem.weight_bytes / (problem.strips * STRIP * problem.k) + tokens * element
    )
    fragments = per_sm * t.n / STRIP * turns * t.k / 16  # of 16 x 16 weights
    schedulers = np.minimum(4, together * t.warps)
    alone = schedulers / (together * t.warps)
    tensor_rate = t.tensor_rate * (2 if problem.integer else 1)
    unpacking = _UNPACKING.get(problem.kernel_mode, 1)
    sums = t.n * tokens
    memory = problem.weight_bytes + m * (problem.k * element + 2 * problem.n)
    dram = np.full_like(blocks, memory / gpu.memory_bytes_per_second * gpu.clock_hz)
    fused = problem.integer & (m <= t.max_fused_tokens)

    cycles = {
        "dram": dram,
        "l2": blocks * block_bytes / (gpu.sms * _L2_BYTES_PER_CYCLE),
        "sm_bandwidth": per_sm * block_bytes / _SM_BYTES_PER_CYCLE,
        # A lone warp on a scheduler leaves gaps between its instructions.
        "tensor_cores": fragments * 1024 * t.m / tensor_rate / schedulers * (1 + 0.3 * alone),
        "issue_slots": fragments * 12 * unpacking / schedulers * (1 + 2 * alone),
        "latency": waves * turns * _LOAD_CYCLES / t.in_flight,
        "launch": np.full_like(blocks, 2000),
        "no_overlap": np.full_like(blocks, 0 if gpu.hopper else 1500),
        "waves": np.where(t.persistent, 0, waves) * _LOAD_CYCLES,
        "epilogue": per_sm * sums * t.slices / np.where(t.persistent, 32, 16),
        "cluster": t.clustered * waves * 150 * np.log2(2 * t.split),
        "exchange": t.clustered * per_sm * sums / 4,
        "second_kernel": t.second_kernel * (3000 + m * problem.n * t.split / (2 * gpu.sms)),
        "warps": per_sm * t.warps * 25,
        # A kernel that fills the SM keeps the next one's blocks from requesting their weights.
        "crowding": np.where(per_sm >= t.resident, 500.0, 0),
        # While the last blocks finish, the rest of the GPU has nothing to load.
        "last_block": 0.1 * dram * (per_sm * gpu.sms / blocks - 1).clip(max=3),
        "turns": per_sm * turns * 20 / together,
        "chain": waves * turns * 100 * unpacking,
        "first_stages": together * np.minimum(turns, t.in_flight) * block_bytes / turns / 200,
        "quantizer": (problem.integer & ~fused) * (2000 + 3 * m * problem.k / (gpu.sms * 12)),
        "fused_quantizer": fused * (waves * m * 600 + per_sm * m * depth / CHUNK * 20),
    }
    terms = np.stack([cycles[name] for name in TERMS]) * (1e6 / gpu.clock_hz)
    return Costs(t.tiles, blocks, waves, terms)


class _LayerTiles:
    """What does not change with M, as arrays over the legal tiles."""

    def __init__(self, layer: Problem, gpu: Gpu) -> None:
        by_tile = tile_kernels(layer, gpu)
        self.tiles = tiles = tuple(by_tile)
        self.m, self.n, self.k = np.array([t.threadblock for t in tiles], float).T
        self.split = np.array([t.split_k for t in tiles], float)
        self.slices = np.array([shapes.slices(t) for t in tiles], float)
        self.warps = np.array([shapes.multiplying_warps(t) for t in tiles], float)
        self.in_flight = np.array([t.stages - (t.family in ("mma", "wgmma")) for t in tiles], float)
        self.persistent = np.array([shapes.may_persist(t) for t in tiles])
        self.clustered = clustered = np.array([shapes.splits_in_cluster(t, gpu) for t in tiles])
        self.second_kernel = (self.split > 1) & ~clustered
        # A cluster stays within one group of about 16 SMs, and the remainder of each is lost.
        whole_groups = gpu.sms // 16 * (16 // self.split * self.split) - 8
        self.sms = np.where(clustered & (self.split > 2), whole_groups, gpu.sms).clip(min=1)
        self.max_fused_tokens = np.array([shapes.max_fused_tokens(t, layer, gpu) for t in tiles])
        self.tensor_rate = np.array([_tensor_rate(t, gpu) for t in tiles], float)
        self.resident = np.array([_resident(t, k, layer, gpu) for t, k in by_tile.items()], float)
        self.weights = np.array([_weights(k, layer.bits) for k in by_tile.values()]).T


_layer_tiles = lru_cache(maxsize=512)(_LayerTiles)


def _tensor_rate(tile: Tile, gpu: Gpu) -> int:
    return _WGMMA_RATE if tile.family == "wgmma" else _MMA_RATES.get(gpu.arch, _MMA_RATES[80])


def _resident(tile: Tile, kernel: shapes.Kernel, layer: Problem, gpu: Gpu) -> int:
    """The blocks that one SM holds at once."""
    warps, registers = kernel.warps_and_registers(tile)
    by_registers = 4 * (512 // registers) // warps
    by_memory = blocks_by_shared_memory(shapes.shared_bytes(tile, layer, gpu), gpu)
    return max(1, min(by_registers, by_memory, gpu.threads_per_sm // (32 * warps), 16))


def _weights(kernel: shapes.Kernel, bits: int) -> list[float]:
    return fitted_weights().get((kernel.name, bits), [1.0] * len(TERMS))


@cache
def fitted_weights() -> dict[tuple[str, int], list[float]]:
    with Path(__file__).with_name("costs.csv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return {
            (r["kernel"], int(r["bits"])): [float(r.get(name, 1)) for name in TERMS] for r in rows
        }
