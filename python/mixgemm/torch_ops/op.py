"""`torch.ops.mixgemm.linear`: `mixgemm.linear` as PyTorch's compiler and autograd see it."""

from typing import Any

import torch
from torch import Tensor

from mixgemm.ops import linear as ops
from mixgemm.torch_ops.epilogue import epilogue_gradient
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight

# Input features whose weights the backward pass holds as floats at one time.
_SLAB_FEATURES = 2048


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
    result: Tensor = ops.linear(
        x,
        QuantizedWeight(storage, parse_layout(layout)),
        bias,
        activation=activation,
        gated=gated,
        residual=residual,
        out_dtype=out_dtype,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
    )
    return result


@linear.register_fake
def _empty_result(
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
    n = parse_layout(layout).n
    return x.new_empty((*x.shape[:-1], n // 2 if gated else n), dtype=out_dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, storage, ctx.layout, bias, _, ctx.activation, ctx.gated, _, *ctx.precision = inputs
    ctx.dtype = x.dtype
    ctx.save_for_backward(storage, bias, x if ctx.activation or ctx.gated else None)


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Quantizing the input counts as the identity. The weight is frozen."""
    storage, bias, x = ctx.saved_tensors
    needs_x, _, _, needs_bias, needs_residual, *options = ctx.needs_input_grad
    of_sums = gradient.to(ctx.dtype)
    if x is not None:  # the fused epilogue never stored its input
        sums = linear(x, storage, ctx.layout, bias, None, None, False, None, *ctx.precision)
        of_sums = epilogue_gradient(of_sums, sums, ctx.activation, ctx.gated)
    return (
        _times_weight(of_sums, storage, ctx.layout) if needs_x else None,
        None,
        None,
        of_sums.reshape(-1, of_sums.shape[-1]).sum(0) if needs_bias else None,
        gradient if needs_residual else None,
        *(None for _ in options),
    )


def _times_weight(gradient: Tensor, storage: Tensor, layout: str) -> Tensor:
    """`gradient @ W`. The kernels sum only along K, but rows of the identity make them give W.T."""
    features = torch.arange(parse_layout(layout).k, device=gradient.device)
    slabs = []
    for slab in features.split(_SLAB_FEATURES):
        identity = (slab[:, None] == features).to(gradient.dtype)
        transposed = linear(identity, storage, layout, None, None, None, False, None, None, False)
        slabs.append(gradient @ transposed.T)
    return torch.cat(slabs, -1)


linear.register_autograd(_gradients, setup_context=_remember)
