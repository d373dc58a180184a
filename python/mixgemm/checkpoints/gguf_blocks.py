"""GGUF's block types. Each decoder takes bytes [N, blocks, size] to arguments of `from_codes`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays import HostArray


def _half(blocks: HostArray, start: int) -> HostArray:
    """The float16 at byte `start` of each block, as [N, blocks, 1]."""
    return blocks[..., start : start + 2].copy().view("<f2")


def _nibbles(data: HostArray) -> HostArray:
    """The low nibbles of the last axis, followed by its high ones."""
    return np.concatenate([data & 15, data >> 4], axis=-1)


def _q4_0(blocks: HostArray) -> dict[str, HostArray]:
    return {"codes": _nibbles(blocks[..., 2:]), "scales": _half(blocks, 0)}


def _q4_1(blocks: HostArray) -> dict[str, HostArray]:
    codes = _nibbles(blocks[..., 4:])
    return {"codes": codes, "scales": _half(blocks, 0), "offsets": _half(blocks, 2)}


def _q8_0(blocks: HostArray) -> dict[str, HostArray]:
    return {"codes": blocks[..., 2:] ^ 0x80, "scales": _half(blocks, 0)}


def _q4_k(blocks: HostArray) -> dict[str, HostArray]:
    # Twelve bytes hold eight 6-bit scales and eight 6-bit minima. The first four of each have
    # a byte to themselves, and lend its top two bits to the last four.
    first_scales, first_minima, last = blocks[..., 4:8], blocks[..., 8:12], blocks[..., 12:16]
    scales = np.concatenate([first_scales & 63, (last & 15) | (first_scales >> 6 << 4)], axis=-1)
    minima = np.concatenate([first_minima & 63, (last >> 4) | (first_minima >> 6 << 4)], axis=-1)
    return {
        "codes": _nibbles(blocks[..., 16:].reshape(len(blocks), -1, 4, 32)),
        "scales": _half(blocks, 0).astype(np.float32) * scales,  # Too many bits for float16.
        "offsets": -(_half(blocks, 2).astype(np.float32) * minima),
    }


def _q6_k(blocks: HostArray) -> dict[str, HostArray]:
    low = _nibbles(blocks[..., :128].reshape(len(blocks), -1, 2, 64))
    pairs = blocks[..., 128:192].reshape(len(blocks), -1, 2, 32)
    high = np.concatenate([(pairs >> shift) & 3 for shift in (0, 2, 4, 6)], axis=-1)
    return {
        # Moving the zero from 32 to 128, where 8-bit codes have it by default, saves storing it.
        "codes": (low | (high << 4)) + np.uint8(128 - 32),
        "scales": _half(blocks, 208).astype(np.float32) * blocks[..., 192:208].view(np.int8),
    }


class BlockType(NamedTuple):
    block_bytes: int
    bits: int
    group_size: int
    decode_blocks: Callable[[HostArray], dict[str, HostArray]]

    def decode(self, rows: HostArray) -> dict[str, Any]:
        """Arguments of `from_codes` for a tensor's bytes, one row of blocks to an output."""
        with np.errstate(invalid="ignore"):  # from_codes reports scales that are not finite.
            arrays = self.decode_blocks(rows.reshape(len(rows), -1, self.block_bytes))
        return {name: array.reshape(len(rows), -1) for name, array in arrays.items()}


BLOCK_TYPES = {
    "Q4_0": BlockType(18, 4, 32, _q4_0),
    "Q4_1": BlockType(20, 4, 32, _q4_1),
    "Q8_0": BlockType(34, 8, 32, _q8_0),
    "Q4_K": BlockType(144, 4, 32, _q4_k),
    "Q6_K": BlockType(210, 6, 16, _q6_k),
}
