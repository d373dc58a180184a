"""The list of compiled kernels, which the build reads too, and what a launch of one occupies."""

import csv
from dataclasses import dataclass
from functools import cache
from math import gcd
from pathlib import Path

from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import CHUNK, STRIP, Problem
from mixgemm.dispatch.tile import STREAMING_FAMILIES, Tile

_MIN_PERSISTENT_TOKENS = 64
# Every block measures the tokens' rows and quantizes its part for itself. Past this many chunks a
# warp, or tokens, that takes longer than a kernel of its own.
_MAX_FUSED_CHUNKS, _MAX_MEASURED_CHUNKS, _MAX_FUSED_TOKENS = 3, 8, 2


@dataclass(frozen=True)
class Kernel:
    tile: Tile  # the smallest that it runs
    integer: bool
    max_warps: int
    registers: int
    bits: frozenset[int]
    modes: frozenset[str]

    @property
    def name(self) -> str:
        return f"{'int8' if self.integer else 'float'} {self.tile}".removesuffix("/k1")

    def serves(self, problem: Problem, gpu: Gpu) -> bool:
        return (
            self.integer == problem.integer
            and problem.bits in self.bits
            and problem.kernel_mode in self.modes
            and (gpu.hopper or self.tile.family != "wgmma")
        )

    def warps_and_registers(self, tile: Tile) -> tuple[int, int]:
        """Of a block as it is launched: wgmma adds a producer, as in csrc/kernel/wgmma.cuh."""
        warps = multiplying_warps(tile)
        if tile.family != "wgmma":
            return warps, self.registers
        equal_share = 512 // (self.max_warps // 4 + 1) // 8 * 8
        return (
            (warps + 4, equal_share)
            if self.registers > equal_share
            else (warps + 2, self.registers)
        )


@cache
def kernels() -> tuple[Kernel, ...]:
    with Path(__file__).with_name("kernels.csv").open(encoding="utf-8") as file:
        return tuple(_kernel(row) for row in csv.DictReader(file))


def slices(tile: Tile) -> int:
    """The warps that divide K within a block."""
    return tile.threadblock[2] // tile.warp[2]


def multiplying_warps(tile: Tile) -> int:
    (m, n, _), (warp_m, warp_n, _) = tile.threadblock, tile.warp
    return m // warp_m * (n // warp_n) * slices(tile) * (4 if tile.family == "wgmma" else 1)


def splits_in_cluster(tile: Tile, gpu: Gpu) -> bool:
    return tile.split_k > 1 and gpu.hopper and tile.family != "mma"


def may_persist(tile: Tile) -> bool:
    """Whether a plain epilogue lets a block go on to further tiles."""
    wide = tile.threadblock[0] >= _MIN_PERSISTENT_TOKENS
    return tile.family == "wgmma" and wide and tile.split_k == 1 and slices(tile) == 1


def max_fused_tokens(tile: Tile, problem: Problem, gpu: Gpu) -> int:
    """Up to how many tokens the tile's kernel quantizes its own input."""
    if tile.family not in STREAMING_FAMILIES:
        return 0
    if tile.split_k > 1 and not splits_in_cluster(tile, gpu):
        return 0
    warps = multiplying_warps(tile)
    by_encoding = _MAX_FUSED_CHUNKS * warps * tile.split_k // problem.chunks
    by_measuring = _MAX_MEASURED_CHUNKS * warps // problem.chunks
    return min(_MAX_FUSED_TOKENS, by_encoding, by_measuring)


def stage_bytes(tile: Tile, problem: Problem) -> int:
    """As csrc/core/stage.h lays a stage out."""
    m, n, k = tile.threadblock
    groups = 0
    if group := problem.group_size:
        latest_start = group - gcd(group, k, CHUNK)
        groups = min(-(-(latest_start + k) // group), problem.groups)
    weights = n * k * problem.bits // 8 + n // STRIP * groups * problem.record_bytes
    scales = k // CHUNK * m * 4 if problem.input == "int8_block128" else 0
    return _round_up(_round_up(m * k * (1 if problem.integer else 2) + weights, 128) + scales, 1024)


def shared_bytes(tile: Tile, problem: Problem, gpu: Gpu) -> int:
    """The most that a block takes, whatever M and the epilogue."""
    m, n, _ = tile.threadblock
    inbox_rows = _round_up(m, tile.split_k) if splits_in_cluster(tile, gpu) else 0
    sums = (slices(tile) * m + inbox_rows) * (n // 2 + 2) * 8 + 16
    if tile.family in STREAMING_FAMILIES:
        return sums
    ring = tile.stages * stage_bytes(tile, problem)
    if tile.family == "mma":
        return max(ring, sums)
    return max(ring + (2 * m * n if may_persist(tile) else 0), sums) + 16 * tile.stages


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _kernel(row: dict[str, str]) -> Kernel:
    m, n, k, warp_m, warp_n, warp_k, stages = (
        int(row[name]) for name in ("m", "n", "k", "warp_m", "warp_n", "warp_k", "stages")
    )
    return Kernel(
        tile=Tile((m, n, k), (warp_m, warp_n, warp_k), stages, 1, row["family"]),
        integer=row["input"] == "int8",
        max_warps=int(row["max_warps"]),
        registers=int(row["registers"]),
        bits=frozenset(map(int, row["bits"].split())),
        modes=frozenset(row["modes"].split()),
    )
