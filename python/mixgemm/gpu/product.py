"""Runs a checked call on the GPU: chooses its tile, and copies what the kernels cannot address."""

from dataclasses import replace
from typing import Any

from mixgemm.arrays import CPU, NUMPY, Array, View, native, quantized_activations, to_numpy, view_of
from mixgemm.arrays.copies import as_matrix, copy_array
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.dispatch import Gpu, Problem, choose_tile, describe_gpu
from mixgemm.dispatch.call import Call
from mixgemm.dispatch.legal import runnable
from mixgemm.dispatch.problem import input_name, packed_problem
from mixgemm.gpu.call_cache import Form, remember
from mixgemm.gpu.gemms import Gemms
from mixgemm.gpu.launchers import Matrices, PlannedCall
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.weight import storage_of

_EPILOGUE_TYPES = ("float16", "bfloat16", "float32")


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
    with call.framework.on_stream(device, call.stream):
        if call.m == 0:
            empty = call.framework.empty(call.shape, call.dtype, call.device)
            return empty if call.out is None else call.out
        return _round_trip(call, device) if call.device == CPU else _run_on_device(call, form)


def _round_trip(call: Call, device: int) -> Array:
    def upload(array: Array) -> Array:
        if isinstance(array, QuantizedActivations):
            return quantized_activations.upload(array, NUMPY, device)
        return None if array is None else NUMPY.from_numpy(to_numpy(array), device)

    operands = {name: upload(getattr(call, name)) for name in ("x", "bias", "residual")}
    result = _run_on_device(replace(call, **operands, out=None, device=device), None)
    if call.out is None:
        return to_numpy(result)
    to_numpy(call.out)[...] = to_numpy(result)
    return call.out


def _run_on_device(call: Call, form: Form | None) -> Array:
    x, x_view = _addressable_input(call.x)
    bias, bias_view = _addressable(call.bias)
    residual, residual_view = _addressable(call.residual)
    out = call.out
    if call.dtype not in _EPILOGUE_TYPES or (out is not None and view_of(out).row_stride() is None):
        out = call.framework.scratch(call.shape, _epilogue_type(call.dtype), call.device)

    out_view = None if out is None else view_of(out).as_matrix()
    planned = _plan(call, Matrices(x_view, bias_view, residual_view, out_view))
    launcher = planned.launcher(call.shape[:-1])
    result = launcher(x, call.weight._pointer, bias, residual, out, None, checked=True)

    if out is not call.out:
        if (result := call.out) is None:
            result = call.framework.empty(call.shape, call.dtype, call.device)
        copy_array(result, out)
    elif x is call.x and bias is call.bias and residual is call.residual:
        remember(form, call, planned, launcher)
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


def _addressable_input(x: Array | QuantizedActivations) -> tuple[Any, View]:
    """Any two strides will do for x, which the native side rewrites if it must."""
    view = view_of(
        quantized_activations.storage_of(x)[0] if isinstance(x, QuantizedActivations) else x
    )
    matrix = view.as_matrix()
    return as_matrix(x, view.dtype) if matrix is None else (x, matrix)


def _addressable(array: Array | None) -> tuple[Array | None, View | None]:
    return (None, None) if array is None else as_matrix(array, _epilogue_type(view_of(array).dtype))


def _epilogue_type(dtype: str) -> str:
    return dtype if dtype in _EPILOGUE_TYPES else "float32"
