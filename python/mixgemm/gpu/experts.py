"""Runs a checked `grouped_linear` or `moe` call on the GPU, and remembers it by its form."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mixgemm.arrays import CPU, Array, View, native, quantized_activations, view_of
from mixgemm.arrays.copies import as_matrix
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.catalog.expert_kernels import SORTED
from mixgemm.dispatch import Gpu
from mixgemm.dispatch.call import Operation
from mixgemm.dispatch.expert_calls import GroupedCall, MoeCall
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertTiles
from mixgemm.dispatch.listing import require_listed
from mixgemm.dispatch.problem import input_name
from mixgemm.dispatch.tile import as_tile
from mixgemm.gpu.call_cache import Form, remember
from mixgemm.gpu.expert_launchers import Operand, PlannedExperts
from mixgemm.gpu.expert_plans import BoundExperts, device_of, layer_of
from mixgemm.gpu.operands import addressable, addressable_input, addressable_out, deliver, run_on
from mixgemm.weights.experts import QuantizedExperts

_MOE_INPUTS = ("x", "expert_ids", "expert_weights", "gate_up_bias", "down_bias", "residual")


def run_grouped(call: GroupedCall, form: Form | None = None) -> Array:
    layer, gpu = layer_of([call.experts], _input_of(call), 1, call.batch_invariant)
    named = None
    if call.tile is not None:
        named = ExpertTiles(SORTED, (as_tile(call.tile),))
        require_listed(
            named.tiles[0], expert_chooser(layer, gpu).legal(SORTED)[0], "this call", gpu
        )
    run = partial(_run_grouped, layer, gpu, named, None if call.device == CPU else form)
    return run_on(device_of(call.experts), call, ("x", "ends", "bias", "residual"), run)


def run_moe(call: MoeCall, form: Form | None = None, tiles: ExpertTiles | None = None) -> Array:
    """`tiles` are for the tuner, which names only legal ones."""
    run = partial(_run_moe, tiles, None if call.device == CPU else form)
    return run_on(device_of(call.down), call, _MOE_INPUTS, run)


def moe_layer(call: MoeCall) -> tuple[ExpertLayer, Gpu]:
    return layer_of([call.gate_up, call.down], _input_of(call), call.top_k, call.batch_invariant)


def codes_and_scales(x: Array | QuantizedActivations) -> tuple[Array, Array | None]:
    return quantized_activations.storage_of(x) if isinstance(x, QuantizedActivations) else (x, None)


def _run_grouped(
    layer: ExpertLayer, gpu: Gpu, named: ExpertTiles | None, form: Form | None, call: GroupedCall
) -> Array:
    x, x_view = addressable_input(call.x)
    (bias, bias_view), (residual, residual_view) = map(addressable, (call.bias, call.residual))
    ends, (codes, scales) = view_of(call.ends).as_matrix(), codes_and_scales(x)
    bound = BoundExperts([call.experts], [bias_view], layer, gpu, named)
    options = call.input, ends, call.activation, call.gated, residual_view
    return _launch(
        call,
        form,
        lambda m, out: native().GroupedLinear(*bound.for_rows(m)[1], m, x_view, *options, out),
        [call.experts],
        given=(*codes_and_scales(call.x), call.ends, call.bias, call.residual),
        arrays=(codes, scales, call.ends, bias, residual),
        operands=[
            Operand(x_view, True),
            Operand(None, False),  # The scales are private, so out cannot be among them.
            Operand(ends, False),
            Operand(bias_view, False),
            Operand(residual_view, True),
        ],
    )


def _run_moe(named: ExpertTiles | None, form: Form | None, call: MoeCall) -> Array:
    given = tuple(getattr(call, name) for name in _MOE_INPUTS)
    arrays, views = zip(
        as_matrix(call.x, view_of(call.x).dtype),
        _addressable_ids(call),
        *map(addressable, given[2:]),
        strict=True,
    )
    x, ids, weights, *biases, residual = views
    stacks, (layer, gpu) = [call.gate_up, call.down], moe_layer(call)
    bound = BoundExperts(stacks, biases, layer, gpu, named)
    options = layer.pass_tokens, x, call.input, ids, weights, call.activation, residual

    def plan(m: int, out: View) -> Any:
        routing, experts = bound.for_rows(m)
        return native().Moe(routing, *experts, m, *options, out)

    operands = [Operand(v, "bias" not in name) for v, name in zip(views, _MOE_INPUTS, strict=True)]
    return _launch(call, form, plan, stacks, given, arrays, operands)


def _launch(
    call: Operation,
    form: Form | None,
    plan: Callable[[int, View], Any],
    stacks: Sequence[QuantizedExperts],
    given: tuple[Array, ...],
    arrays: tuple[Array, ...],
    operands: list[Operand],
) -> Array:
    """`arrays` are the `given` ones or their copies. Without any copy, the call is remembered."""
    (out, out_view), columns, device = addressable_out(call), call.shape[-1], call.device
    written = out_view or View.dense(0, (call.m, columns), call.dtype, device)
    memory = [Operand(View.dense(0, (1, s.nbytes), "uint8", device), False) for s in stacks]
    planned = PlannedExperts(call, lambda m: plan(m, written), memory + operands, out_view)
    launcher = planned.launcher(call.shape[:-1])
    result = launcher(tuple(stack._pointer for stack in stacks), arrays, out, None, checked=True)
    if out is not call.out:
        return deliver(call, out)
    if all(array is original for array, original in zip(arrays, given, strict=True)):
        pairs = zip(arrays, operands, strict=True)
        rows = [(array, view) for array, (view, per_token) in pairs if per_token]
        remember(form, planned, launcher, (*arrays, out), [*rows, (out, out_view)])
    return result


def _input_of(call: Operation) -> str:
    return call.input if call.input != "float" else input_name(view_of(call.x).dtype, None)


def _addressable_ids(call: MoeCall) -> tuple[Array, View]:
    """The kernels follow any two strides. A copy moves 64-bit ids as pairs of words."""
    ids = view_of(call.expert_ids)
    if (matrix := ids.as_matrix()) is not None:
        return call.expert_ids, matrix
    copy = call.framework.scratch(ids.shape, ids.dtype, ids.device)
    words = (
        view._replace(
            shape=(*ids.shape, ids.itemsize // 4), strides=(*view.strides, 4), dtype="int32"
        )
        for view in (view_of(copy), ids)
    )
    native().copy_view(*words, call.framework.current_stream(ids.device))
    return copy, View.dense(view_of(copy).pointer, (ids.rows, call.top_k), ids.dtype, ids.device)
