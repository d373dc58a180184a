"""Products on a packed buffer, for frameworks that keep weights in modules of their own.

Importing this needs PyTorch, and not transformers.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mixgemm import torch_ops
from mixgemm.arrays import resolve_device
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.ops import linear as ops
from mixgemm.torch_ops.eager import is_plain_call
from mixgemm.torch_ops.moe_op import run_moe
from mixgemm.weights.experts import QuantizedExperts, move_experts, stack_of
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight, move_weight, storage_of

__all__ = ["linear", "moe", "pack"]


def pack(weight: QuantizedWeight | QuantizedExperts) -> tuple[Tensor, str]:
    """The weight's memory as a flat uint8 tensor, and the layout that describes it.

    Nothing is copied if PyTorch already owns that memory. The pair holds only for this release and
    this kind of device, so save the weight instead of it.
    """
    device = resolve_device(weight.device)
    if isinstance(weight, QuantizedExperts):
        buffer, layout = stack_of(move_experts(weight, device, TORCH))
    else:
        buffer, layout = storage_of(move_weight(weight, device, TORCH))
    return buffer, str(layout)


def linear(
    x: Tensor,
    buffer: Tensor,
    layout: str,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """`mixgemm.linear` on what `pack` returned, as one op to `torch.compile` and autograd."""
    if is_plain_call(x, buffer, bias, residual):
        product: Tensor = ops.linear(
            x,
            QuantizedWeight(buffer, parse_layout(layout)),
            bias,
            activation=activation,
            gated=gated,
            residual=residual,
            out_dtype=out_dtype,
            quantize_input=quantize_input,
            batch_invariant=batch_invariant,
        )
        return product
    operands = x, buffer, layout, bias, residual
    result: Tensor = torch_ops.linear(
        *operands, activation, gated, out_dtype, quantize_input, batch_invariant
    )
    return result


def moe(
    x: Tensor,
    gate_up: tuple[Tensor, str],
    down: tuple[Tensor, str],
    expert_ids: Tensor,
    expert_weights: Tensor,
    *,
    activation: str | None = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    residual: Tensor | None = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """`mixgemm.moe` on two pairs that `pack` returned, as one op."""
    tensors = expert_ids, expert_weights, gate_up_bias, down_bias
    is_plain = is_plain_call(x, gate_up[0], down[0], *tensors, residual)
    run: Callable[..., Tensor] = run_moe if is_plain else torch_ops.moe
    return run(x, *gate_up, *down, *tensors, activation, residual, quantize_input, batch_invariant)
