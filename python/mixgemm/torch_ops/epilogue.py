"""The epilogue as separate PyTorch operations: for gradients, and for layers that lack one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # (the result's gradient, the input)


ACTIVATIONS = {
    None: Activation(lambda x: x, lambda gradient, _: gradient),
    "silu": Activation(functional.silu, torch.ops.aten.silu_backward),
    "gelu": Activation(functional.gelu, torch.ops.aten.gelu_backward),
    "gelu_tanh": Activation(
        partial(functional.gelu, approximate="tanh"),
        partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    ),
}


def apply_epilogue(
    sums: Tensor, activation: str | None = None, gated: bool = False, residual: Tensor | None = None
) -> Tensor:
    if gated:
        gate, up = sums.chunk(2, -1)
        values = ACTIVATIONS[activation].forward(gate) * up
    else:
        values = ACTIVATIONS[activation].forward(sums)
    return values if residual is None else values + residual


def epilogue_gradient(
    gradient: Tensor, sums: Tensor, activation: str | None, gated: bool
) -> Tensor:
    """The gradient of `sums`, given that of `apply_epilogue`'s result."""
    forward, backward = ACTIVATIONS[activation]
    if not gated:
        return backward(gradient, sums)
    gate, up = sums.chunk(2, -1)
    return torch.cat([backward(gradient * up, gate), gradient * forward(gate)], -1)
