"""`torch.ops.mixgemm.moe`: a layer of experts as PyTorch's compiler and autograd see it."""

from typing import Any

import torch
from torch import Tensor

from mixgemm.ops import experts as ops
from mixgemm.torch_ops.eager import is_forward_mode
from mixgemm.torch_ops.moe_gradients import moe_gradients
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.layout import parse_layout


def run_moe(
    x: Tensor,
    gate_up: Tensor,
    gate_up_layout: str,
    down: Tensor,
    down_layout: str,
    expert_ids: Tensor,
    expert_weights: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    quantize_input: str | None,
    batch_invariant: bool,
) -> Tensor:
    """The op's body, which a plain call may run without the dispatcher."""
    if is_forward_mode():  # PyTorch would take a custom op's tangent to be zero.
        raise NotImplementedError("torch.ops.mixgemm.moe has no forward-mode derivative")
    result: Tensor = ops.moe(
        x,
        QuantizedExperts(gate_up, parse_layout(gate_up_layout)),
        QuantizedExperts(down, parse_layout(down_layout)),
        expert_ids,
        expert_weights,
        activation=activation,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        residual=residual,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
    )
    return result


moe = torch.library.custom_op("mixgemm::moe", run_moe, mutates_args=())


@moe.register_fake
def _empty_result(
    x: Tensor, gate_up: Tensor, _: str, down: Tensor, down_layout: str, *others: object
) -> Tensor:
    # One meta operand is enough to bring a call here, where a real x would get unset memory back.
    if not x.is_meta and any(isinstance(t, Tensor) and t.is_meta for t in (gate_up, down, *others)):
        raise ValueError(f"x is on {x.device}, but another operand is on the meta device; load it")
    return x.new_empty((*x.shape[:-1], parse_layout(down_layout).n))


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, gate_up, ctx.gate_up_layout, down, ctx.down_layout, *tensors, ctx.activation = inputs[:10]
    ctx.save_for_backward(x, gate_up, down, *tensors)


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Quantizing the input counts as the identity. The experts are frozen."""
    x, gate_up, down, *tensors = ctx.saved_tensors
    stacks = gate_up, ctx.gate_up_layout, down, ctx.down_layout
    of_x, *of_others = moe_gradients(gradient, x, *stacks, *tensors, ctx.activation)
    every = of_x, None, None, None, None, None, *of_others, None, gradient, None, None
    return tuple(
        g if needed else None for g, needed in zip(every, ctx.needs_input_grad, strict=True)
    )


moe.register_autograd(_gradients, setup_context=_save_for_backward)
