"""What dispatch knows of a product."""

from typing import NamedTuple

CHUNK = 128  # K is packed, and divided among blocks, in chunks of this depth
STRIP = 16  # channels that are packed together
MAX_EXACT_DEPTH = 1 << 17  # int8 products of this many columns fit int32


class Problem(NamedTuple):
    m: int
    n: int
    k: int  # as packed: whole chunks
    bits: int
    mode: str  # the weight's: "channel", "group", "group_zero", "small_group" or "affine"
    group_size: int  # as packed; 0 per channel
    record_bytes: int  # scales, zeros and offsets of one group of one strip
    input: str = "float"  # or "int8_row" or "int8_block128"
    batch_invariant: bool = False

    @property
    def integer(self) -> bool:
        return self.input != "float"

    @property
    def chunks(self) -> int:
        return -(-self.k // CHUNK)

    @property
    def strips(self) -> int:
        return -(-self.n // STRIP)

    @property
    def groups(self) -> int:
        return -(-self.k // self.group_size) if self.group_size else 0

    @property
    def weight_bytes(self) -> int:
        return self.strips * (self.k * STRIP * self.bits // 8 + self.groups * self.record_bytes)

    @property
    def kernel_mode(self) -> str:
        """The scale mode of the kernels that serve it, by the rule of csrc/device/gemm.h."""
        if not self.integer:
            return self.mode
        if self.mode == "channel" and (self.input != "int8_row" or self.k > MAX_EXACT_DEPTH):
            return "group"
        nine_bits = self.mode == "group_zero" and self.bits == 8
        return "affine" if nine_bits or self.mode == "small_group" else self.mode
