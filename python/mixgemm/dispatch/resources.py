"""What a launch of a tile occupies.

Dispatch must work without the native module, so this repeats the launchers' arithmetic. A test
holds the two equal for every kernel.
"""

from math import gcd

from mixgemm.catalog.formats import CHUNK, STRIP
from mixgemm.catalog.kernels import Kernel
from mixgemm.catalog.tiles import STREAMING_FAMILIES, Spec
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile

_RESERVED_SHARED_BYTES = 1024  # by the driver, for each block
_REGISTERS_PER_LANE = 512  # in each quarter of an SM
_MAX_RESIDENT_BLOCKS = 16
_MIN_PERSISTENT_TOKENS = 64
# Every block measures the tokens' rows and quantizes its part for itself. Past this many chunks per
# warp, or tokens, that takes longer than a kernel of its own.
_MAX_FUSED_CHUNKS, _MAX_MEASURED_CHUNKS, MAX_SHARED_TOKENS = 3, 8, 2
# Where each warp has one chunk, it quantizes a whole tile of tokens to int8 at once.
_MAX_FRAGMENT_TOKENS = 16


def slices(tile: Tile) -> int:
    """The warps that divide K within a block."""
    return tile.threadblock[2] // tile.warp[2]


def multiplying_warps(tile: Tile) -> int:
    (m, n, _), (warp_m, warp_n, _) = tile.threadblock, tile.warp
    return m // warp_m * (n // warp_n) * slices(tile) * (4 if tile.family == "wgmma" else 1)


def warps_and_registers(tile: Tile, spec: Spec) -> tuple[int, int]:
    """Of a block as it is launched. wgmma adds a producer, as `WgmmaRoles` says."""
    warps = multiplying_warps(tile)
    if tile.family != "wgmma":
        return warps, spec.registers
    equal_share = _REGISTERS_PER_LANE // (spec.max_warps // 4 + 1) // 8 * 8
    return (warps + 4, equal_share) if spec.registers > equal_share else (warps + 2, spec.registers)


def resident_blocks(tile: Tile, kernel: Kernel, layer: Problem, gpu: Gpu) -> int:
    """The blocks that one SM holds at once."""
    warps, registers = warps_and_registers(tile, kernel.spec)
    by_registers = 4 * (_REGISTERS_PER_LANE // registers) // warps
    by_memory = blocks_by_shared_memory(
        shared_bytes(tile, layer, gpu, kernel.scheduler != "dense"), gpu
    )
    by_threads = gpu.threads_per_sm // (32 * warps)
    return max(1, min(by_registers, by_memory, by_threads, _MAX_RESIDENT_BLOCKS))


def blocks_by_shared_memory(size: int, gpu: Gpu) -> int:
    return gpu.shared_bytes_per_sm // (size + _RESERVED_SHARED_BYTES)


def splits_in_cluster(tile: Tile, gpu: Gpu) -> bool:
    return tile.split_k > 1 and gpu.hopper and tile.family != "mma"


def may_persist(tile: Tile) -> bool:
    """Whether a plain epilogue lets a block go on to further tiles."""
    wide = tile.threadblock[0] >= _MIN_PERSISTENT_TOKENS
    return tile.family == "wgmma" and wide and tile.split_k == 1 and slices(tile) == 1


def max_fused_tokens(tile: Tile, kernel: Kernel, problem: Problem, gpu: Gpu) -> int:
    """Up to how many tokens the tile's kernel quantizes its own input."""
    fused = kernel.fusing_the_quantizer()
    if fused is None or not gpu.can_run(fused):
        return 0
    if tile.split_k > 1 and not splits_in_cluster(tile, gpu):
        return 0
    if tile.family == "decode" and tile.threadblock[2] >= problem.k and not kernel.input.fp8:
        return _MAX_FRAGMENT_TOKENS
    warps = multiplying_warps(tile)
    by_encoding = _MAX_FUSED_CHUNKS * warps * tile.split_k // problem.chunks
    by_measuring = _MAX_MEASURED_CHUNKS * warps // problem.chunks
    return min(MAX_SHARED_TOKENS, by_encoding, by_measuring)


def stage_bytes(tile: Tile, problem: Problem) -> int:
    """As csrc/core/stage.h lays a stage out."""
    m, n, k = tile.threadblock
    groups = 0
    if group := problem.group_size:
        latest_start = group - gcd(group, k, CHUNK)
        groups = min(-(-(latest_start + k) // group), problem.groups)
    weights = n * k * problem.bits // 8 + n // STRIP * groups * problem.record_bytes
    scales = k // CHUNK * m * 4 if problem.input.endswith("_block128") else 0
    return _round_up(
        _round_up(m * k * (1 if problem.quantized_input else 2) + weights, 128) + scales, 1024
    )


def shared_bytes(tile: Tile, problem: Problem, gpu: Gpu, grouped: bool = False) -> int:
    """The most that a block takes, whatever M and the epilogue."""
    m, n, _ = tile.threadblock
    peer_rows = _round_up(m, tile.split_k) if splits_in_cluster(tile, gpu) else 0
    reduction = (slices(tile) * m + peer_rows) * (n // 2 + 2) * 8 + 16
    if tile.family in STREAMING_FAMILIES:
        return reduction
    pipeline = tile.stages * stage_bytes(tile, problem)
    if tile.family == "mma":
        return max(pipeline, reduction)
    return (
        max(pipeline + (2 * m * n if grouped or may_persist(tile) else 0), reduction)
        + 16 * tile.stages
    )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
