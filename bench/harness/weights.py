"""One random quantized weight, made on the GPU, that every contender packs in its own way."""

import torch

from bench.harness.layers import Format, Shape

DEVICE = "cuda"
DTYPE = torch.bfloat16


class RandomWeight:
    """W[n, k] = (codes[n, k] - 2**(bits-1)) * scales[k // group, n]; products are of order 1."""

    def __init__(self, shape: Shape, format: Format) -> None:
        self.n, self.k = shape
        self.bits, self.group_size, self.quantize_input = format
        self.group = self.group_size or self.k
        self.codes = torch.randint(1 << self.bits, shape, dtype=torch.uint8, device=DEVICE)
        spread = 0.5 + torch.rand(-(-self.k // self.group), self.n, device=DEVICE)
        self.scales = (spread / (self.k**0.5 * (1 << self.bits - 2))).to(DTYPE)

    def dense(
        self, zeros: torch.Tensor | None = None, group_index: torch.Tensor | None = None
    ) -> torch.Tensor:
        """float32 [N, K], optionally with zero points [N, groups] or act-order groups."""
        if group_index is None:
            group_index = torch.arange(self.k, device=DEVICE) // self.group
        columns = group_index.long()
        centred = self.codes.float().sub_(
            1 << self.bits - 1 if zeros is None else zeros[:, columns]
        )
        return centred.mul_(self.scales.t()[:, columns])

    def packed_along_k(self) -> torch.Tensor:
        """int32 [N, K * bits / 32], lowest bits first."""
        codes = self.codes[:, ::2] | self.codes[:, 1::2] << 4 if self.bits == 4 else self.codes
        return codes.clone().view(torch.int32)

    def activations(self, m: int) -> torch.Tensor:
        return torch.randn(m, self.k, device=DEVICE, dtype=DTYPE)
