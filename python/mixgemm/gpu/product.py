"""Runs a checked call on the GPU: chooses its tile, and copies what the kernels cannot address."""

from dataclasses import replace
from typing import Any

from mixgemm.arrays import CPU, NUMPY, Array, View, native, quantized_activations, to_numpy, view_of
from mixgemm.arrays.copies import as_matrix, copy_array
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.dispatch import Gpu, Problem, Tile, choose_tile, describe_gpu, fuses_quantizer
from mixgemm.dispatch.call import Call
from mixgemm.gpu.launchers import Launcher, make_launcher
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.weight import storage_of

_EPILOGUE_TYPES = ("float16", "bfloat16", "float32")


def problem_of(call: Call) -> tuple[Problem, Gpu]:
    storage, layout = storage_of(call.weight)
    assert layout.packing is not None
    sections = native_storage(layout)
    problem = Problem(
        m=max(call.m, 1),
        n=layout.n,
        k=layout.packing.k,
        bits=layout.bits,
        mode=sections.mode,
        group_size=layout.packing.group_size,
        record_bytes=sections.record_bytes,
        input=call.input,
        batch_invariant=call.batch_invariant,
    )
    return problem, describe_gpu(view_of(storage).device)


def run(call: Call) -> tuple[Array, Launcher | None]:
    """The result and, unless an array had to be copied, a launcher for calls of this form."""
    problem, gpu = problem_of(call)
    tile = choose_tile(problem, gpu, call.tile)
    fuses = problem.integer and fuses_quantizer(problem, gpu, tile)
    device = view_of(storage_of(call.weight)[0]).device
    with call.framework.on_stream(device, call.stream):
        if call.m == 0:
            empty = call.framework.empty(call.shape, call.dtype, call.device)
            return (empty if call.out is None else call.out), None
        if call.device == CPU:
            return _round_trip(call, device, tile, fuses), None
        return _run_on_device(call, tile, fuses)


def _round_trip(call: Call, device: int, tile: Tile, fuses: bool) -> Array:
    def upload(array: Array) -> Array:
        if isinstance(array, QuantizedActivations):
            return quantized_activations.upload(array, NUMPY, device)
        return None if array is None else NUMPY.from_numpy(to_numpy(array), device)

    operands = {name: upload(getattr(call, name)) for name in ("x", "bias", "residual")}
    result, _ = _run_on_device(replace(call, **operands, out=None, device=device), tile, fuses)
    if call.out is None:
        return to_numpy(result)
    to_numpy(call.out)[...] = to_numpy(result)
    return call.out


def _run_on_device(call: Call, tile: Tile, fuses: bool) -> tuple[Array, Launcher | None]:
    x, x_view = _addressable_input(call.x)
    bias, bias_view = _addressable(call.bias)
    residual, residual_view = _addressable(call.residual)
    out = call.out
    if call.dtype not in _EPILOGUE_TYPES or (out is not None and view_of(out).row_stride() is None):
        out = call.framework.scratch(call.shape, _epilogue_type(call.dtype), call.device)
    dense = View.dense(0, call.shape, call.dtype, call.device)

    plan = native().Linear(
        weight=native_storage(storage_of(call.weight)[1]),
        tile=tile,
        x=x_view,
        k=call.weight.shape[1],
        input=call.input,
        may_fuse_quantizer=fuses,
        bias=bias_view,
        activation=call.activation,
        gated=call.gated,
        residual=residual_view,
        out=(dense if out is None else view_of(out)).as_matrix(),
    )
    launcher = make_launcher(replace(call, x=x, bias=bias, residual=residual, out=out), plan)
    result = launcher(x, call.weight._pointer, bias, residual, out, None, checked=True)

    if out is not call.out:
        if (result := call.out) is None:
            result = call.framework.empty(call.shape, call.dtype, call.device)
        copy_array(result, out)
    untouched = x is call.x and bias is call.bias and residual is call.residual and out is call.out
    return result, launcher if untouched else None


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
