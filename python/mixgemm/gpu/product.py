"""Runs a checked call on the GPU: chooses its tile, and copies what the kernels cannot address."""

from functools import partial

from mixgemm.arrays import CPU, Array, View, native, quantized_activations, view_of
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.dispatch import Gpu, Problem, choose_tile, describe_gpu
from mixgemm.dispatch.call import Call
from mixgemm.dispatch.legal import runnable
from mixgemm.dispatch.problem import input_name, packed_problem
from mixgemm.gpu.call_cache import Form, remember
from mixgemm.gpu.gemms import Gemms
from mixgemm.gpu.launchers import Matrices, PlannedCall
from mixgemm.gpu.operands import addressable, addressable_input, addressable_out, deliver, run_on
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.weight import storage_of


def problem_of(call: Call) -> tuple[Problem, Gpu]:
    storage, layout = storage_of(call.weight)
    input = call.input if call.input != "float" else input_name(view_of(call.x).dtype, None)
    problem = packed_problem(max(call.m, 1), layout, input)
    gpu = describe_gpu(view_of(storage).device)
    return runnable(problem._replace(batch_invariant=call.batch_invariant), gpu), gpu


def run(call: Call, form: Form | None) -> Array:
    """Unless an array has to be copied, the call is remembered by its `form`."""
    if call.tile is not None:
        choose_tile(*problem_of(call), call.tile)  # A bad one is refused before any copy.
    device = view_of(storage_of(call.weight)[0]).device
    on_device = partial(_run_on_device, form=None if call.device == CPU else form)
    return run_on(device, call, ("x", "bias", "residual"), on_device)


def _run_on_device(call: Call, form: Form | None) -> Array:
    x, x_view = addressable_input(call.x)
    bias, bias_view = addressable(call.bias)
    residual, residual_view = addressable(call.residual)
    out, out_view = addressable_out(call)
    planned = _plan(call, Matrices(x_view, bias_view, residual_view, out_view))
    launcher = planned.launcher(call.shape[:-1])
    result = launcher(x, call.weight._pointer, bias, residual, out, None, checked=True)

    if out is not call.out:
        return deliver(call, out)
    if x is call.x and bias is call.bias and residual is call.residual:
        codes = quantized_activations.storage_of(x)[0] if isinstance(x, QuantizedActivations) else x
        rows = [(codes, x_view), (residual, residual_view), (out, out_view)]
        remember(form, planned, launcher, (codes, bias, residual, out), rows)
    return result


def _plan(call: Call, matrices: Matrices) -> PlannedCall:
    weight, k = native_storage(storage_of(call.weight)[1]), call.weight.shape[1]
    readable = native().kernels_can_read(weight, matrices.x, k)
    problem, gpu = problem_of(call)
    gemms = Gemms(problem, gpu, call.device, call.tile, readable)
    gemm, fuses = gemms.for_rows(call.m)
    plan = native().Linear(
        weight=weight,
        gemm=gemm,
        x=matrices.x,
        k=k,
        input=call.input,
        widens=call.input != "float" and not problem.quantized_input,
        fuses_quantizer=fuses,
        bias=matrices.bias,
        activation=call.activation,
        gated=call.gated,
        residual=matrices.residual,
        out=matrices.out or View.dense(0, (call.m, call.shape[-1]), call.dtype, call.device),
    )
    return PlannedCall(call, plan, gemms, matrices)
