"""The cost model of a grouped product, which knows the routing only as a distribution.

As in the dense model, the time is a soft maximum of several limits plus what the blocks add. Each
term is weighted by its row of expert_costs.csv, which `python -m bench expert-fit` derives from
timings.
"""

import csv
import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from mixgemm.catalog.expert_kernels import SORTED, SUMMING, token_widths
from mixgemm.catalog.formats import STRIP
from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch import resources
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile
from mixgemm.dispatch.tile_arrays import Values, tensor_rate

LIMITS = ("dram", "l2", "tensor_cores", "issue_slots", "latency")
EXTRAS = ("launch", "blocks", "warps", "epilogue", "idle_blocks", "last_wave", "unpacking")
TERMS = LIMITS + EXTRAS

_L2_BYTES_PER_CYCLE = 24  # for each SM
_LOAD_CYCLES = 700
_OTHER_INSTRUCTIONS = 4  # that a lane issues for a fragment, beside unpacking it
_POINTS = 64  # at which the distribution of an expert's rows is taken


class GroupedCosts:
    """The legal tiles of one product and scheduler, as arrays with an entry per tile."""

    def __init__(self, product: Problem, gpu: Gpu, by_tile: dict[Tile, Kernel]) -> None:
        self.product, self.gpu, self.tiles = product, gpu, list(by_tile)
        kernels = list(by_tile.values())
        self.scheduler = kernels[0].scheduler
        self.rows = [row_name(kernel) for kernel in kernels]
        self.m, self.n, self.k = np.array([tile.threadblock for tile in by_tile], float).T
        self.channel_tiles = np.ceil(product.strips * STRIP / self.n)
        self.widths = np.array([token_widths(kernel.spec) for kernel in kernels], float).T
        self.unpacking = np.array([k.unpacking for k in kernels], float)
        self.warps, self.slices, self.in_flight, self.rate, self.resident = np.array(
            [
                (
                    resources.multiplying_warps(tile),
                    resources.slices(tile),
                    max(tile.stages - 1, 1),
                    tensor_rate(tile, gpu) * (2 if product.quantized_input else 1),
                    resources.resident_blocks(tile, kernel, product, gpu),
                )
                for tile, kernel in by_tile.items()
            ],
            float,
        ).T
        self.weights = np.array([_weights_of(row) for row in self.rows]).T

    def microseconds(self, tokens: int, top_k: int, experts: int) -> Values:
        return combine(self.terms(tokens, top_k, experts) * self.weights)

    def blocks(self, tokens: int, top_k: int, experts: int) -> Values:
        """Those that have work, in the mean."""
        rows, counts = _loads(tokens, top_k, experts)
        row_tiles = (
            tokens if self.scheduler == SUMMING else counts @ np.ceil(rows[:, None] / self.m)
        )
        return np.asarray(row_tiles * self.channel_tiles)

    def terms(self, tokens: int, top_k: int, experts: int) -> Values:
        """[term, tile], in microseconds and before their weights."""
        p, gpu, choices = self.product, self.gpu, tokens * top_k
        rows, counts = _loads(tokens, top_k, experts)
        blocks, channel_tiles = self.blocks(tokens, top_k, experts), self.channel_tiles
        row_tiles = blocks / channel_tiles
        multiplied = counts @ self._multiplied(rows[:, None])
        depth, launched = np.ceil(p.k / self.k) * self.k, np.full_like(self.m, choices)
        if self.scheduler == SORTED:
            launched = launched.clip(max=choices / self.m + min(choices, experts))
        if self.scheduler == SUMMING:
            launched, multiplied = row_tiles, tokens * self.m
            depth = np.ceil(p.k * top_k / self.k) * self.k

        per_sm = blocks / gpu.sms
        together = np.clip(per_sm, 1, self.resident)
        waves, turns = np.maximum(per_sm / self.resident, 1), depth / self.k
        busiest = np.ceil(per_sm - 0.05).clip(min=1) / per_sm
        fragments = busiest * per_sm * self.n / STRIP * depth / 16  # of 16 x 16 weights
        crowding = 1 + 4 / (together * self.warps)  # Few warps leave gaps between instructions.
        element = 1 if p.quantized_input else 2
        memory = counts.sum() * p.weight_bytes + choices * (p.k * element + 2 * p.n)
        dram = memory / gpu.memory_bytes_per_second * gpu.clock_hz
        weights_read = blocks * self.n * depth * p.weight_bytes / (p.strips * STRIP * p.k)
        issue = fragments * (_OTHER_INSTRUCTIONS + self.unpacking) / 4 * crowding
        cycles = {
            "dram": dram,
            "l2": (weights_read + channel_tiles * choices * p.k * element)
            / (gpu.sms * _L2_BYTES_PER_CYCLE),
            "tensor_cores": fragments * 256 * multiplied / row_tiles / self.rate,
            "issue_slots": issue,
            "latency": waves * turns * _LOAD_CYCLES / self.in_flight,
            "launch": 2000,
            "blocks": waves * _LOAD_CYCLES,
            "warps": per_sm * self.warps * 25,
            "epilogue": choices * p.n * self.slices / gpu.sms / 32,
            "idle_blocks": (launched - row_tiles).clip(min=0) * channel_tiles / gpu.sms * 100,
            "last_wave": 0.1 * dram * (np.ceil(waves) * self.resident / per_sm - 1).clip(max=3),
            "unpacking": 0.1 * issue,
        }
        terms = np.stack([np.broadcast_to(cycles[name], self.m.shape) for name in TERMS])
        return np.asarray(terms * (1e6 / gpu.clock_hz))

    def _multiplied(self, rows: Values) -> Values:
        """[number of rows, tile]: with the padding. An expert's tiles share its rows evenly."""
        tiles, widths = np.ceil(rows / self.m), self.widths[:, None]
        return np.asarray(tiles * np.where(widths >= rows / tiles, widths, np.inf).min(axis=0))


def combine(terms: Values) -> Values:
    limits, extras = terms[: len(LIMITS)], terms[len(LIMITS) :]
    return np.asarray(np.cbrt((limits * limits * limits).sum(axis=0)) + extras.sum(axis=0))


def row_name(kernel: Kernel) -> str:
    """Its row of the table, for all formats."""
    tokens, channels, _ = kernel.spec.warp
    name = f"{kernel.spec.family}_{tokens}x{channels}_{kernel.scheduler}"
    return f"{name}_byte" if kernel.input.quantized else name


def _weights_of(row: str) -> Values:
    """A tile that was not timed with 8-bit input has its 16-bit row, or else its family's."""
    fitted, names = fitted_weights(), (row, row.removesuffix("_byte"), row.split("_")[0])
    return next(fitted[name] for name in names if name in fitted)


@lru_cache(maxsize=4096)
def _loads(tokens: int, top_k: int, experts: int) -> tuple[Values, Values]:
    """Numbers of rows, and how many experts have each, if every token draws its experts evenly."""
    draws, chance = (tokens, top_k / experts) if top_k < experts else (tokens * top_k, 1 / experts)
    mean, spread = draws * chance, 4 * math.sqrt(draws * chance * (1 - chance)) + 1
    rows = np.linspace(max(mean - spread, 1), min(mean + spread, draws), _POINTS).round()
    rows = np.unique(rows)
    if chance == 1:
        return np.array([float(draws)]), np.ones(1)
    logs = np.array([-math.lgamma(r + 1) - math.lgamma(draws - r + 1) for r in rows])
    logs += rows * math.log(chance / (1 - chance))
    shares = np.exp(logs - logs.max())
    return rows, shares * (tokens * top_k / (shares @ rows))


@cache
def fitted_weights() -> dict[str, Values]:
    with Path(__file__).with_name("expert_costs.csv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return {row["tile"]: np.array([float(row[name]) for name in TERMS]) for row in rows}
