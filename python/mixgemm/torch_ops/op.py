"""`torch.ops.mixgemm.linear`: `mixgemm.linear` as PyTorch's compiler and autograd see it."""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor

from mixgemm.ops import linear as ops
from mixgemm.torch_ops.eager import is_forward_mode, needs_gradients
from mixgemm.torch_ops.epilogue import epilogue_gradient
from mixgemm.torch_ops.expansion import dequantize_checked
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight


@torch.library.custom_op("mixgemm::linear", mutates_args=())
def linear(
    x: Tensor,
    storage: Tensor,
    layout: str,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    out_dtype: torch.dtype | None,
    quantize_input: str | None,
    batch_invariant: bool,
) -> Tensor:
    if is_forward_mode():  # PyTorch would take a custom op's tangent to be zero.
        raise NotImplementedError(
            "torch.ops.mixgemm.linear has no forward-mode derivative; "
            "use a QuantLinear without quantize_input"
        )
    weight = QuantizedWeight(storage, parse_layout(layout))
    options = activation, gated, out_dtype, quantize_input, batch_invariant
    return multiply(weight, x, storage, layout, bias, residual, *options)


def eager_linear(weight: QuantizedWeight, *arguments: Any) -> Tensor:
    """`linear(*arguments)` without the dispatcher, given the weight that those describe."""
    x, _, _, bias, residual = arguments[:5]
    if needs_gradients(x, bias, residual):
        result: Tensor = _EagerLinear.apply(x, bias, residual, (weight, arguments))
        return result
    return multiply(weight, *arguments)


def multiply(weight: QuantizedWeight, *arguments: Any) -> Tensor:
    x, _, _, bias, residual, activation, gated, out_dtype, quantize_input, invariant = arguments
    result: Tensor = ops.linear(
        x,
        weight,
        bias,
        activation=activation,
        gated=gated,
        residual=residual,
        out_dtype=out_dtype,
        quantize_input=quantize_input,
        batch_invariant=invariant,
    )
    return result


@linear.register_fake
def empty_result(
    x: Tensor,
    storage: Tensor,
    layout: str,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    out_dtype: torch.dtype | None,
    *_: object,
) -> Tensor:
    # One meta operand is enough to bring a call here, where a real x would get unset memory back.
    for name, operand in ("weight", storage), ("bias", bias), ("residual", residual):
        if operand is not None and operand.is_meta and not x.is_meta:
            raise ValueError(f"x is on {x.device}, but the {name} is on the meta device; load it")
    n = parse_layout(layout).n
    return x.new_empty((*x.shape[:-1], n // 2 if gated else n), dtype=out_dtype)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, storage, ctx.layout, bias, _, ctx.activation, ctx.gated, _, *ctx.precision = inputs
    ctx.dtype = x.dtype
    ctx.save_for_backward(storage, bias, x if ctx.activation or ctx.gated else None)


def _gradients(
    ctx: Any, gradient: Tensor, needs_x: bool, needs_bias: bool, needs_residual: bool
) -> tuple[Tensor | None, ...]:
    """Of x, the bias and the residual. Quantizing the input counts as the identity."""
    storage, bias, x = ctx.saved_tensors
    of_sums = gradient if gradient.dtype == ctx.dtype else gradient.to(ctx.dtype)
    if x is not None:  # The fused epilogue never stored its input.
        sums = linear(x, storage, ctx.layout, bias, None, None, False, None, *ctx.precision)
        of_sums = epilogue_gradient(of_sums, sums, ctx.activation, ctx.gated)
    return (
        # The kernels sum only along K, so this sum along N takes the expanded weight.
        of_sums @ dequantize_checked(storage, ctx.layout, ctx.dtype) if needs_x else None,
        of_sums.reshape(-1, of_sums.shape[-1]).sum(0) if needs_bias else None,
        gradient if needs_residual else None,
    )


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The weight is frozen."""
    needs_x, _, _, needs_bias, needs_residual, *options = ctx.needs_input_grad
    of_x, *of_others = _gradients(ctx, gradient, needs_x, needs_bias, needs_residual)
    return of_x, None, None, *of_others, *[None] * len(options)


class _EagerLinear(torch.autograd.Function):
    """Autograd spends host time on every input, so all that has no gradient comes as one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Any, residual: Any, call: tuple[Any, Any]) -> Tensor:
        weight, arguments = call
        result = multiply(weight, *arguments)
        _save_for_backward(ctx, arguments, result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, gradient, *ctx.needs_input_grad[:3]), None


linear.register_autograd(_backward, setup_context=_save_for_backward)
