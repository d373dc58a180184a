"""The cost model: every legal tile's time, from its blocks, waves and traffic.

Several limits act at once (DRAM, L2, an SM's own bandwidth, its tensor cores, its issue slots, and
the latency of a warp's chain of loads), and the time is a soft maximum of them plus what a launch
and its epilogues add. Each term is counted from the tile and the GPU's description, and weighted by
its tile's row of costs.csv, which `python -m bench fit` derives from timings. A weight's format
enters through its bytes, the instructions that unpack it, and the row that `cost_row` gives it.
"""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from mixgemm.catalog.formats import CHUNK, STRIP
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.resources import MAX_SHARED_TOKENS
from mixgemm.dispatch.tile_arrays import TileArrays, Values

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
    "chain_unpacking",
    "chain_bytes",
    "first_stages",
    "quantizer",
    "fused_quantizer",
    "fragment_quantizer",
)
TERMS = LIMITS + EXTRAS

_L2_BYTES_PER_CYCLE = 24  # for each SM, when all are loading
_SM_BYTES_PER_CYCLE = 48
_LOAD_CYCLES = 700
_OTHER_INSTRUCTIONS = 4  # that a lane issues for a fragment, beside unpacking it


@dataclass(frozen=True)
class Costs:
    """Each array ends in the axes [batch, tile], or only [tile] for a single batch."""

    blocks: Values
    waves: Values
    terms: Values  # in microseconds, with one more axis in front

    @property
    def microseconds(self) -> Values:
        return combine(self.terms)


def combine(terms: Values) -> Values:
    """The soft maximum of the limits is their norm of order three."""
    limits, extras = terms[: len(LIMITS)], terms[len(LIMITS) :]
    return np.asarray(np.cbrt((limits * limits * limits).sum(axis=0)) + extras.sum(axis=0))


def estimate(problem: Problem, gpu: Gpu, tiles: TileArrays, m: Values | int) -> Costs:
    """For `m` tokens instead of the problem's own: one number, or a column of them."""
    counted, fitted = count_terms(problem, gpu, tiles, m), fitted_weights()
    weights = np.array([fitted.get(row, np.ones(len(TERMS))) for row in tiles.cost_rows]).T
    terms = counted.terms * (weights[:, None] if np.ndim(m) else weights)
    return Costs(counted.blocks, counted.waves, terms)


def count_terms(problem: Problem, gpu: Gpu, t: TileArrays, m: Values | int) -> Costs:
    """The terms before their weights."""
    element = 1 if problem.quantized_input else 2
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
    tensor_rate = t.tensor_rate * (2 if problem.quantized_input else 1)
    outputs = t.n * tokens
    memory = problem.weight_bytes + m * (problem.k * element + 2 * problem.n)
    dram = memory / gpu.memory_bytes_per_second * gpu.clock_hz
    fused = problem.quantized_input & (m <= t.max_fused_tokens)
    in_fragments = fused & (m > MAX_SHARED_TOKENS)

    cycles = {
        "dram": dram,
        "l2": blocks * block_bytes / (gpu.sms * _L2_BYTES_PER_CYCLE),
        "sm_bandwidth": per_sm * block_bytes / _SM_BYTES_PER_CYCLE,
        # A lone warp on a scheduler leaves gaps between its instructions.
        "tensor_cores": fragments * 1024 * t.m / tensor_rate / schedulers * (1 + 0.3 * alone),
        "issue_slots": fragments
        * (_OTHER_INSTRUCTIONS + t.unpacking)
        / schedulers
        * (1 + 2 * alone),
        "latency": waves * turns * _LOAD_CYCLES / t.in_flight,
        "launch": 2000,
        "no_overlap": 0 if gpu.hopper else 1500,
        "waves": np.where(t.persistent, 0, waves) * _LOAD_CYCLES,
        "epilogue": per_sm * outputs * t.slices / np.where(t.persistent, 32, 16),
        "cluster": t.clustered * waves * 150 * np.log2(2 * t.split),
        "exchange": t.clustered * per_sm * outputs / 4,
        "second_kernel": t.second_kernel * (3000 + m * problem.n * t.split / (2 * gpu.sms)),
        "warps": per_sm * t.warps * 25,
        # A kernel that fills the SM keeps the next one's blocks from requesting their weights.
        "crowding": np.where(per_sm >= t.resident, 500.0, 0),
        # While the last blocks finish, the rest of the GPU has nothing to load.
        "last_block": 0.1 * dram * (per_sm * gpu.sms / blocks - 1).clip(max=3),
        "turns": per_sm * turns * 20 / together,
        # A warp's loop runs one turn after another: its latency, its unpacking, and its loads.
        "chain": waves * turns * 100,
        "chain_unpacking": waves * turns * 10 * t.unpacking,
        "chain_bytes": waves * turns * 20 * problem.bits,
        "first_stages": together * np.minimum(turns, t.in_flight) * block_bytes / turns / 200,
        "quantizer": (problem.quantized_input & ~fused)
        * (2000 + 3 * m * problem.k / (gpu.sms * 12)),
        "fused_quantizer": (fused & ~in_fragments)
        * (waves * m * 600 + per_sm * m * depth / CHUNK * 20),
        "fragment_quantizer": in_fragments * (waves * 300 + per_sm * t.warps * t.m * 5),
    }
    terms = np.stack([np.broadcast_to(cycles[name], blocks.shape) for name in TERMS]) * (
        1e6 / gpu.clock_hz
    )
    return Costs(blocks, waves, terms)


@cache
def fitted_weights() -> dict[str, Values]:
    with Path(__file__).with_name("costs.csv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return {row["tile"]: np.array([float(row[name]) for name in TERMS]) for row in rows}
