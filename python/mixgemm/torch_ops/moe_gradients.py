"""The backward pass of a layer of experts, which expands one expert at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mixgemm.cpu.activations import CLAMP_LIMIT, SWISH_SLOPE
from mixgemm.dispatch.expert_calls import CLAMPED_GATE
from mixgemm.torch_ops.epilogue import apply_epilogue, epilogue_gradient
from mixgemm.torch_ops.expansion import dequantize
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.stacking import expert_stride


@torch.library.custom_op("mixgemm::moe_gradients", mutates_args=())
def moe_gradients(
    gradient: Tensor,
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Of x, the routing weights and the two biases. That of an absent bias is empty."""
    operands = x, expert_weights, gate_up_bias, down_bias
    totals = [_like(operand, x, torch.float32).zero_() for operand in operands]
    matrices = gradient, x, expert_ids, expert_weights, *totals[:2]
    gradient, x, ids, weights, of_x, of_weights = (
        torch.atleast_2d(t).flatten(0, -2) for t in matrices
    )
    count = len(down) // expert_stride(parse_layout(down_layout))
    for e, rows in _rows_by_expert(ids, count):
        first = _expanded(gate_up, gate_up_layout, e, x.dtype)
        second = _expanded(down, down_layout, e, x.dtype)
        chosen = ids[rows] == e
        inputs, of_output = (t[rows].where(chosen.any(1, keepdim=True), 0) for t in (x, gradient))
        share = weights[rows].float().where(chosen, 0).sum(1, keepdim=True)

        sums = (inputs @ first.T).float()
        if gate_up_bias is not None:
            sums += gate_up_bias[e]
        of_hidden = (of_output @ second).float()
        hidden, of_sums = _gate_and_gradient(sums, of_hidden * share, activation)
        of_share = (of_hidden * hidden).sum(1)
        if gate_up_bias is not None:
            totals[2][e] = of_sums.sum(0)
        if down_bias is not None:
            of_share += of_output.float() @ down_bias[e].float()
            totals[3][e] = (of_output * share).sum(0)
        of_x[rows] += of_sums.to(x.dtype) @ first
        of_weights[rows] += of_share[:, None].where(chosen, 0)
    of_x, of_weights, of_first_bias, of_second_bias = (
        t if o is None else t.to(o.dtype) for t, o in zip(totals, operands, strict=True)
    )
    return of_x, of_weights, of_first_bias, of_second_bias


@moe_gradients.register_fake
def _empty_gradients(gradient: Tensor, x: Tensor, *others: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(_like(operand, x) for operand in (x, *others[5:8]))


def _like(operand: Tensor | None, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if operand is None:
        return x.new_empty(0, dtype=torch.float32)
    return operand.new_empty(operand.shape, dtype=dtype)


def _rows_by_expert(ids: Tensor, count: int) -> Iterator[tuple[int, Tensor | slice]]:
    """A CUDA graph cannot wait for the routing, so there each expert takes all rows, masked."""
    if ids.is_cuda and torch.cuda.is_current_stream_capturing():
        yield from ((e, slice(None)) for e in range(count))
        return
    experts, rows = (
        (ids == torch.arange(count, device=ids.device)[:, None, None]).any(2).nonzero().T
    )
    sizes = experts.bincount(minlength=count).tolist()
    yield from ((e, own) for e, own in enumerate(rows.split(sizes)) if len(own))


def _expanded(stack: Tensor, layout: str, index: int, dtype: torch.dtype) -> Tensor:
    parsed = parse_layout(layout)
    return dequantize(stack.narrow(0, index * expert_stride(parsed), parsed.nbytes), layout, dtype)


def _gate_and_gradient(
    sums: Tensor, gradient: Tensor, activation: str | None
) -> tuple[Tensor, Tensor]:
    """The gate's result, and the gradient of `sums` given that of the result."""
    if activation != CLAMPED_GATE:
        hidden = apply_epilogue(sums, activation, gated=True)
        return hidden, epilogue_gradient(gradient, sums, activation, gated=True)
    gate, up = sums.chunk(2, -1)
    # x * sigmoid(a * x) is silu(a * x) / a, so this is SiLU's gate on other inputs.
    inputs = [SWISH_SLOPE * gate.clamp(max=CLAMP_LIMIT), up.clamp(-CLAMP_LIMIT, CLAMP_LIMIT) + 1]
    hidden, of_inputs = _gate_and_gradient(torch.cat(inputs, -1), gradient, "silu")
    slopes = torch.cat([(gate <= CLAMP_LIMIT).float(), (up.abs() <= CLAMP_LIMIT) / SWISH_SLOPE], -1)
    return hidden / SWISH_SLOPE, of_inputs * slopes
