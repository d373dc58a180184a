"""`grouped_linear` and `moe`: products with a stack of experts."""

from typing import Any

from mixgemm.arrays import Array, framework_of
from mixgemm.arrays.adoption import adopt, is_foreign
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.cpu import experts as cpu_experts
from mixgemm.dispatch import Tile
from mixgemm.dispatch.expert_calls import check_grouped_call, check_moe_call
from mixgemm.gpu import experts as gpu_experts
from mixgemm.gpu.call_cache import FINGERPRINTS, LAUNCHERS, Form, launcher_for_other_rows
from mixgemm.gpu.launchers import Launcher
from mixgemm.ops.linear import hand_back
from mixgemm.weights.experts import QuantizedExperts


def grouped_linear(
    x: Array | QuantizedActivations,
    experts: QuantizedExperts,
    ends: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Array | None = None,
    out_dtype: Any = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
    tile: Tile | str | None = None,
    out: Array | None = None,
    stream: object = None,
) -> Array:
    """`linear` for x [M, K] sorted by expert: rows `ends[e - 1]` to `ends[e]` go through expert e.

    `ends` is int32 [E] and `bias` is [E, N]. Each end is clamped between the previous one and M,
    and rows past the last end get zeros before the residual. The options are those of `linear`.
    """
    options = activation, gated, out_dtype, quantize_input, batch_invariant, tile
    form, launcher = _recall((experts,), (x, residual, out), (ends, bias), options)
    if launcher is not None:
        arrays = *gpu_experts.codes_and_scales(x), ends, bias, residual
        if (result := launcher((experts._pointer,), arrays, out, stream)) is not None:
            return result

    given = {"x": x, "ends": ends, "bias": bias, "residual": residual}
    inputs, form = _adopted(given, form, stream)
    call = check_grouped_call(
        experts=experts,
        **inputs,
        activation=activation,
        gated=gated,
        out_dtype=out_dtype,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
        tile=tile,
        out=out,
        stream=stream,
    )
    on_cpu = experts.device == "cpu"
    result = cpu_experts.run_grouped(call) if on_cpu else gpu_experts.run_grouped(call, form)
    return _finish(result, x, out, stream)


def moe(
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
    quantize_input: str | None = None,
    batch_invariant: bool = False,
    out: Array | None = None,
    stream: object = None,
) -> Array:
    """A mixture-of-experts layer for x [..., K], whose tokens chose `expert_ids` [..., top_k].

    `y[t]` is the sum over j of `expert_weights[t, j] * down[e] @ gated(gate_up[e] @ x[t])` with
    `e = expert_ids[t, j]`, in float32 and in the order of j. The gate is the first half of
    `gate_up`'s channels, and its `activation` is "silu", "gelu", "gelu_tanh" or "swiglu_oai"
    (gpt-oss's). An id outside [0, E) adds nothing. The other options are those of `linear`.
    """
    rows, biases = (x, expert_ids, expert_weights, residual, out), (gate_up_bias, down_bias)
    options = activation, quantize_input, batch_invariant
    form, launcher = _recall((gate_up, down), rows, biases, options)
    if launcher is not None:
        arrays = x, expert_ids, expert_weights, *biases, residual
        if (result := launcher((gate_up._pointer, down._pointer), arrays, out, stream)) is not None:
            return result

    given = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights}
    given |= {"gate_up_bias": gate_up_bias, "down_bias": down_bias, "residual": residual}
    inputs, form = _adopted(given, form, stream)
    call = check_moe_call(
        gate_up=gate_up,
        down=down,
        **inputs,
        activation=activation,
        quantize_input=quantize_input,
        batch_invariant=batch_invariant,
        out=out,
        stream=stream,
    )
    result = cpu_experts.run_moe(call) if down.device == "cpu" else gpu_experts.run_moe(call, form)
    return _finish(result, x, out, stream)


def _recall(
    stacks: tuple[QuantizedExperts, ...],
    rows: tuple[Array, ...],
    others: tuple[Array, ...],
    options: tuple[object, ...],
) -> tuple[Form | None, Launcher | None]:
    """A call of the same form as an earlier one needs no checks and no choices."""
    try:
        form = (
            tuple([stack._form for stack in stacks]),
            *[
                None if array is None else FINGERPRINTS[type(array)](array)
                for array in rows + others
            ],
            options,
        )
        return form, LAUNCHERS.get(form) or launcher_for_other_rows(form, len(rows))
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None, None


def _adopted(
    given: dict[str, Array], form: Form | None, stream: object
) -> tuple[dict[str, Array], Form | None]:
    """The arrays that the backends take. If any is a copy, the form no longer describes them."""
    inputs = {name: adopt(array, name, stream) for name, array in given.items()}
    return inputs, form if all(inputs[name] is given[name] for name in given) else None


def _finish(result: Array, x: Array, out: Array | None, stream: object) -> Array:
    if out is not None:
        framework_of(out).mark_written(out)
    return hand_back(result, x, {"out": out, "stream": stream}) if is_foreign(x) else result
