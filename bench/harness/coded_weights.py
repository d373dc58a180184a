"""Random weights in any `WeightFormat`, which every contender packs in its own way."""

import copy
from typing import Any

import torch
from torch import Tensor

import mixgemm as mg
from bench.harness import weights
from bench.harness.formats import WeightFormat
from bench.harness.weights import DTYPE

FP8 = torch.float8_e4m3fn
FP8_MAX = 448
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # Codes 0 to 7. Bit 3 is the sign.
_TYPICAL_E4M3, _TYPICAL_E2M1 = 100, 3
_TYPICAL_E4M3_SCALE = 290  # Half as much again is still below FP8_MAX.


def pack_bits(codes: Tensor, bits: int) -> Tensor:
    """int32 words that hold the last dimension as one stream of bits, lowest first.

    The codes have 8 bits, or at most 4.
    """
    if bits == 8:
        return codes.view(torch.int32)
    eights: Any = sum(codes[..., i::8].int() << bits * i for i in range(8))
    used_bytes = eights.contiguous().view(torch.uint8).unflatten(-1, (-1, 4))[..., :bits]
    words: Tensor = used_bytes.flatten(-2).contiguous().view(torch.int32)
    return words


class CodedWeight:
    """W[n, k] = (value(codes[n, k]) - zero) * scales[n // block_channels, k // group] * factor.

    `experts` is the leading shape, which is empty for a dense layer. Products are of order 1.
    `scales` is float32, and holds values of the format's scale type.
    """

    def __init__(self, format: WeightFormat, n: int, k: int, experts: tuple[int, ...] = ()) -> None:
        self.format, self.n, self.k, self.experts = format, n, k, experts
        self.group = format.group_size or k
        self.scale_type: torch.dtype = getattr(torch, format.scale_type)
        self.zero = 1 << format.bits - 1 if format.code_type == "int" else 0
        shape, device = (*experts, n, k), weights.DEVICE
        if format.code_type == "e4m3":
            typical: float = _TYPICAL_E4M3
            values = torch.randn(shape, dtype=DTYPE, device=device).mul_(typical)
            self.codes = values.clamp_(-FP8_MAX, FP8_MAX).to(FP8).view(torch.uint8)
        else:
            typical = 0.6 * self.zero or _TYPICAL_E2M1
            self.codes = torch.randint(1 << format.bits, shape, dtype=torch.uint8, device=device)
        table = *experts, n // format.block_channels, k // self.group
        spread = 0.5 + torch.rand(table, device=device)
        scale = 1 / (typical * k**0.5)
        self.factor = scale / _TYPICAL_E4M3_SCALE if self.scale_type == FP8 else 1.0
        self.scales = (spread * (scale / self.factor)).to(self.scale_type).float()
        self.zeros = (
            torch.randint_like(spread, 4, 13, dtype=torch.uint8) if format.zero_points else None
        )

    def dense(self, experts: Any = ...) -> Tensor:
        """The float32 values, of the whole weight or of the experts at that index."""
        codes: Tensor = self.codes[experts].unflatten(-1, (-1, self.group))
        if self.format.code_type == "e2m1":
            signed = _E2M1 + tuple(-value for value in _E2M1)
            values = torch.tensor(signed, device=codes.device)[codes.int()]
        else:
            values = (codes.view(FP8) if self.format.code_type == "e4m3" else codes).float()
        values -= self.zero if self.zeros is None else self.zeros[experts][..., None]
        return values.mul_(self.channel_scales(experts)[..., None] * self.factor).flatten(-2)

    def channel_scales(self, experts: Any = ...) -> Tensor:
        """With a block's scale repeated for each of its channels."""
        return self.scales[experts].repeat_interleave(self.format.block_channels, -2)

    def packed(self) -> Tensor:
        return pack_bits(self.codes, self.format.bits)

    def padded(self, n: int, k: int, parts: int = 1) -> "CodedWeight":
        """Grown with zeros. The channels are `parts` stacked matrices, each padded by itself."""
        if (n, k) == (self.n, self.k):
            return self

        def grow(matrix: Tensor, rows: int, columns: int, value: float) -> Tensor:
            matrix = matrix.unflatten(-2, (parts, -1))
            margins = 0, columns - matrix.shape[-1], 0, rows // parts - matrix.shape[-2]
            return torch.nn.functional.pad(matrix, margins, value=value).flatten(-3, -2)

        grown = copy.copy(self)
        grown.n, grown.k, grown.codes = n, k, grow(self.codes, n, k, self.zero)
        table = n // self.format.block_channels, k // self.group
        grown.scales = grow(self.scales, *table, self.scales.max().item())
        return grown

    def ours(self) -> mg.QuantizedWeight:
        """A dense layer, as mixgemm packs it."""
        return mg.QuantizedWeight.from_codes(
            self.codes,
            self.channel_scales().to(self.scale_type),
            bits=self.format.bits,
            group_size=self.format.group_size,
            zeros=self.zeros,
            code_type=self.format.code_type,
            global_scale=self.factor,
        )
