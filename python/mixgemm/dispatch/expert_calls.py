"""The arguments of one `grouped_linear` or `moe` call, checked, as both backends take them."""

from dataclasses import dataclass
from typing import Any

from mixgemm.arrays import FLOAT_TYPES, Array, View, framework_of, view_of
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.dispatch.call import (
    ACTIVATIONS,
    MAX_ROWS,
    Call,
    Operation,
    check_call,
    check_choice,
    check_operand,
    check_out,
    check_place,
)
from mixgemm.dispatch.expert_layer import MAX_EXPERTS
from mixgemm.weights.experts import QuantizedExperts, stack_of

CLAMPED_GATE = "swiglu_oai"  # gpt-oss's, which also changes the second half
GATES = (*ACTIVATIONS, CLAMPED_GATE)
_ID_TYPES = ("int32", "int64")


@dataclass(frozen=True)
class GroupedCall(Call):
    """`weight` is the first expert, and `bias` is [E, N]."""

    experts: QuantizedExperts
    ends: Array


@dataclass(frozen=True)
class MoeCall(Operation):
    gate_up: QuantizedExperts
    down: QuantizedExperts
    expert_ids: Array
    expert_weights: Array
    gate_up_bias: Array | None
    down_bias: Array | None
    top_k: int


def check_grouped_call(
    x: Array | QuantizedActivations,
    experts: QuantizedExperts,
    ends: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    **options: Any,
) -> GroupedCall:
    """Takes the other options of `check_call`."""
    count, n, k = _check_experts(experts, "experts")
    check_choice("activation", activation, GATES)
    dense = check_call(x, experts[0], name="experts", **options)
    if len(dense.shape) != 2:
        raise ValueError(f"x has shape {(*dense.shape[:-1], k)}; it must be [M, {k}]")
    if activation == CLAMPED_GATE and not dense.gated:
        raise ValueError(f"activation={activation!r} is a gate; pass gated=True")
    framework_of(ends, "ends")
    fields: dict[str, Any] = vars(dense) | {"bias": bias, "activation": activation}
    call = GroupedCall(**fields, experts=experts, ends=ends)
    inputs = {
        "experts": view_of(stack_of(experts)[0]),
        "ends": check_operand(call, "ends", (count,), ("int32",)),
        "bias": check_operand(call, "bias", (count, n)),
    }
    _check_result(call, inputs)
    return call


def check_moe_call(
    x: Array,
    gate_up: QuantizedExperts,
    down: QuantizedExperts,
    expert_ids: Array,
    expert_weights: Array,
    *,
    activation: str | None = "silu",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    residual: Array | None = None,
    out: Array | None = None,
    **options: Any,
) -> MoeCall:
    """`options` are `quantize_input`, `batch_invariant` and `stream`."""
    x_view = view_of(x, "x", FLOAT_TYPES)
    _check_pair(gate_up, down)
    check_choice("activation", activation, GATES)
    first = check_call(x, gate_up[0], name="gate_up", **options)
    tokens, routing = first.shape[:-1], view_of(expert_ids, "expert_ids", _ID_TYPES).shape
    if not routing or routing[:-1] != tokens:
        wanted = ", ".join(map(str, (*tokens, "top_k")))
        raise ValueError(f"expert_ids has shape {routing}; this x needs [{wanted}]")
    if first.m * routing[-1] > MAX_ROWS:
        raise ValueError(f"expert_ids has shape {routing}; it may hold at most {MAX_ROWS} ids")
    framework_of(expert_weights, "expert_weights")
    shared = {name: getattr(first, name) for name in Operation.__dataclass_fields__}
    shared.update(activation=activation, residual=residual, out=out, shape=(*tokens, down.shape[1]))
    call = MoeCall(
        **shared,
        gate_up=gate_up,
        down=down,
        expert_ids=expert_ids,
        expert_weights=expert_weights,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        top_k=routing[-1],
    )
    check_place(call, down[0], "down")
    inputs = {
        "x": x_view,
        "gate_up": view_of(stack_of(gate_up)[0]),
        "down": view_of(stack_of(down)[0]),
        "expert_ids": check_operand(call, "expert_ids", routing, _ID_TYPES),
        "expert_weights": check_operand(call, "expert_weights", routing),
        "gate_up_bias": check_operand(call, "gate_up_bias", gate_up.shape[:2]),
        "down_bias": check_operand(call, "down_bias", down.shape[:2]),
    }
    _check_result(call, inputs)
    return call


def _check_experts(experts: QuantizedExperts, name: str) -> tuple[int, int, int]:
    if not isinstance(experts, QuantizedExperts):
        raise TypeError(f"{name} is a {type(experts).__name__}; pass a QuantizedExperts")
    if len(experts) > MAX_EXPERTS:
        raise ValueError(f"{name} holds {len(experts)} experts; the limit is {MAX_EXPERTS}")
    return experts.shape


def _check_pair(gate_up: QuantizedExperts, down: QuantizedExperts) -> None:
    count, n, _ = _check_experts(gate_up, "gate_up")
    down_count, _, k = _check_experts(down, "down")
    if (count, n) != (down_count, 2 * k):
        raise ValueError(
            f"gate_up has shape {gate_up.shape}; down of shape {down.shape} needs "
            f"[{down_count}, {2 * k}, K], the gate's channels and then the up's"
        )
    if gate_up.device != down.device:
        raise ValueError(f"gate_up is on {gate_up.device} but down is on {down.device}; move one")


def _check_result(call: Operation, inputs: dict[str, View | None]) -> None:
    residual = check_operand(call, "residual", call.shape)
    if (out := check_operand(call, "out", call.shape)) is not None:
        check_out(call, out, inputs, residual)
