"""Layers whose weight is divided among the processes of a `torch.distributed` group."""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from mixgemm.torch.linear import QuantLinear, check_bias
from mixgemm.weights.weight import QuantizedWeight


class ColumnParallelLinear(nn.Module):
    """Each process holds some of the output channels. Every process passes the whole weight."""

    def __init__(
        self,
        weight: QuantizedWeight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        gather_output: bool = False,
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.group, self.gather_output = group, gather_output
        if bias is not None:
            check_bias(bias, self.out_features)
            bias = _own_part(bias, group).clone()
        self.shard = QuantLinear(weight.shard(*_place_in(group), axis=0), bias)

    def forward(self, x: Tensor, *, activation: str | None = None) -> Tensor:
        """This process's channels, or all of them under `gather_output`."""
        part: Tensor = self.shard(_Replicated.apply(x, self.group), activation=activation)
        return _Gathered.apply(part, self.out_features, self.group) if self.gather_output else part


class RowParallelLinear(nn.Module):
    """Each process holds some of the input features. Every process passes the whole weight."""

    def __init__(
        self,
        weight: QuantizedWeight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        input_is_parallel: bool = True,
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.group, self.input_is_parallel = group, input_is_parallel
        self.shard = QuantLinear(weight.shard(*_place_in(group), axis=1))
        if bias is not None:
            check_bias(bias, self.out_features)
            bias = nn.Parameter(bias.detach().to(weight.device), bias.requires_grad)
        self.bias = bias

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        """`x` is this process's features, or all of them unless `input_is_parallel`.

        Partial sums cross the processes in float32, and are rounded once.
        """
        if not self.input_is_parallel:
            x = _own_part(_Replicated.apply(x, self.group), self.group)
        sums: Tensor = _Summed.apply(self.shard(x, out_dtype=torch.float32), self.group)
        for term in (self.bias, residual):
            if term is not None:
                sums = sums + term
        return sums.to(x.dtype)


def _place_in(group: Any) -> tuple[int, int]:
    return distributed.get_rank(group), distributed.get_world_size(group)


def _own_part(whole: Tensor, group: Any) -> Tensor:
    """Cuts the last dimension as `QuantizedWeight.shard` does."""
    rank, world_size = _place_in(group)
    return whole.tensor_split(world_size, -1)[rank]


def _sum_across(part: Tensor, group: Any) -> Tensor:
    total = part.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


# Every process computes the same loss, so a tensor that all of them hold has one gradient, not a
# share of it. PyTorch's differentiable collectives assume shares, and would multiply it.


class _Replicated(torch.autograd.Function):
    """A tensor that every process holds, about to be used differently by each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _sum_across(gradient, ctx.group), None


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Any) -> Tensor:
        return _sum_across(part, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, width: int, group: Any) -> Tensor:
        ctx.group = group
        world_size = distributed.get_world_size(group)
        widths = [len(range(rank, width, world_size)) for rank in range(world_size)]
        padded = functional.pad(part, (0, widths[0] - part.shape[-1]))  # gloo needs equal sizes
        parts = [torch.empty_like(padded) for _ in widths]
        distributed.all_gather(parts, padded, group=group)
        return torch.cat([part[..., :own] for part, own in zip(parts, widths, strict=True)], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _own_part(gradient, ctx.group), None, None
