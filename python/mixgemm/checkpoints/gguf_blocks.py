"""GGUF's block types. Each decoder takes bytes [N, blocks, size] to arguments of `from_codes`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays import HostArray

Arrays = dict[str, HostArray]


def _half(blocks: HostArray, start: int) -> HostArray:
    """The float16 at byte `start` of each block, as [N, blocks, 1]."""
    return blocks[..., start : start + 2].copy().view("<f2")


def _fields(data: HostArray, bits: int, run: int) -> HostArray:
    """Each run of bytes holds its lowest fields first, then the next lowest, and so on."""
    runs = data.reshape(*data.shape[:2], -1, 1, run)
    fields: HostArray = runs >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields &= (1 << bits) - 1
    return fields.reshape(*data.shape[:2], -1)


def _q4_0(blocks: HostArray) -> Arrays:
    return {"codes": _fields(blocks[..., -16:], 4, 16), "scales": _half(blocks, 0)}


def _q4_1(blocks: HostArray) -> Arrays:
    return _q4_0(blocks) | {"offsets": _half(blocks, 2)}


def _q5_0(blocks: HostArray) -> Arrays:
    arrays = _q4_0(blocks)
    arrays["codes"] |= _fields(blocks[..., -20:-16], 1, 1) << 4
    return arrays


def _q5_1(blocks: HostArray) -> Arrays:
    return _q5_0(blocks) | {"offsets": _half(blocks, 2)}


def _q8_0(blocks: HostArray) -> Arrays:
    return {"codes": blocks[..., 2:] ^ 0x80, "scales": _half(blocks, 0)}


def _q2_k(blocks: HostArray) -> Arrays:
    return {
        "codes": _fields(blocks[..., 16:80], 2, 32),
        "scales": blocks[..., :16] & 15,
        "offsets": blocks[..., :16] >> 4,
        "super_scales": _half(blocks, 80),
        "super_offsets": -_half(blocks, 82),
    }


def _q3_k(blocks: HostArray) -> Arrays:
    scales = _fields(blocks[..., 96:104], 4, 8) | _fields(blocks[..., 104:108], 2, 4) << 4
    return {
        "codes": _fields(blocks[..., 32:96], 2, 32) | _fields(blocks[..., :32], 1, 32) << 2,
        "scales": scales.view(np.int8) - np.int8(32),
        "super_scales": _half(blocks, 108),
    }


def _q4_k(blocks: HostArray) -> Arrays:
    # Twelve bytes hold eight 6-bit scales and eight 6-bit minima. The first four of each have
    # a byte to themselves, and lend its top two bits to the last four.
    scales, minima, last = blocks[..., 4:8], blocks[..., 8:12], blocks[..., 12:16]
    return {
        "codes": _fields(blocks[..., -128:], 4, 32),
        "scales": np.concatenate([scales & 63, (last & 15) | (scales >> 6 << 4)], axis=-1),
        "offsets": np.concatenate([minima & 63, (last >> 4) | (minima >> 6 << 4)], axis=-1),
        "super_scales": _half(blocks, 0),
        "super_offsets": -_half(blocks, 2),
    }


def _q5_k(blocks: HostArray) -> Arrays:
    arrays = _q4_k(blocks)
    arrays["codes"] |= _fields(blocks[..., 16:48], 1, 32) << 4
    return arrays


def _q6_k(blocks: HostArray) -> Arrays:
    return {
        "codes": _fields(blocks[..., :128], 4, 64) | _fields(blocks[..., 128:192], 2, 32) << 4,
        "scales": blocks[..., 192:208].view(np.int8),
        "super_scales": _half(blocks, 208),
    }


class BlockType(NamedTuple):
    block_bytes: int
    bits: int
    group_size: int
    decode_blocks: Callable[[HostArray], Arrays]

    def decode(self, rows: HostArray) -> dict[str, Any]:
        """Arguments of `from_codes` for a tensor's bytes, one row of blocks per output."""
        arrays = self.decode_blocks(rows.reshape(len(rows), -1, self.block_bytes))
        return {"bits": self.bits} | {key: a.reshape(len(rows), -1) for key, a in arrays.items()}


BLOCK_TYPES = {
    "Q4_0": BlockType(18, 4, 32, _q4_0),
    "Q4_1": BlockType(20, 4, 32, _q4_1),
    "Q5_0": BlockType(22, 5, 32, _q5_0),
    "Q5_1": BlockType(24, 5, 32, _q5_1),
    "Q8_0": BlockType(34, 8, 32, _q8_0),
    "Q2_K": BlockType(84, 2, 16, _q2_k),
    "Q3_K": BlockType(110, 3, 16, _q3_k),
    "Q4_K": BlockType(144, 4, 32, _q4_k),
    "Q5_K": BlockType(176, 5, 32, _q5_k),
    "Q6_K": BlockType(210, 6, 16, _q6_k),
}
