"""Two-level scales, as GGUF's Q2_K to Q6_K have them.

Each group has a small integer scale, and perhaps an offset. They are multiplied by the float16
scale and offset of the super-block of 256 columns that the group lies in.
"""

from typing import NamedTuple

SUPER_BLOCK = 256


class TwoLevel(NamedTuple):
    group_size: int
    scale_bits: int  # of the groups' scales and offsets
    has_offsets: bool  # Scales are unsigned with offsets, and signed without.

    @property
    def dtype(self) -> str:
        return "uint8" if self.has_offsets else "int8"

    @property
    def values(self) -> range:
        least = 0 if self.has_offsets else -(1 << self.scale_bits - 1)
        return range(least, least + (1 << self.scale_bits))


# By the codes' bits.
TWO_LEVEL = {
    2: TwoLevel(16, 4, True),
    3: TwoLevel(16, 6, False),
    4: TwoLevel(32, 6, True),
    5: TwoLevel(32, 6, True),
    6: TwoLevel(16, 8, False),
}
