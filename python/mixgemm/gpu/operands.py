"""Brings a checked call's arrays to the GPU, in forms that the kernels can address."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from mixgemm.arrays import CPU, NUMPY, Array, View, quantized_activations, to_numpy, view_of
from mixgemm.arrays.copies import as_matrix, copy_array
from mixgemm.arrays.quantized_activations import QuantizedActivations
from mixgemm.dispatch.call import Operation

_EPILOGUE_TYPES = ("float16", "bfloat16", "float32")

AnyCall = TypeVar("AnyCall", bound=Operation)


def run_on(
    device: int, call: AnyCall, inputs: Iterable[str], run: Callable[[AnyCall], Array]
) -> Array:
    """`run(call)` on the call's stream. NumPy arrays, which `inputs` names, make a round trip."""
    with call.framework.on_stream(device, call.stream):
        if call.m == 0:
            empty = call.framework.empty(call.shape, call.dtype, call.device)
            return empty if call.out is None else call.out
        if call.device != CPU:
            return run(call)
        uploads = {name: _upload(getattr(call, name), device) for name in inputs}
        result = to_numpy(run(replace(call, **uploads, out=None, device=device)))
        if call.out is None:
            return result
        to_numpy(call.out)[...] = result
        return call.out


def addressable_input(x: Array | QuantizedActivations) -> tuple[Any, View]:
    """Any two strides will do for x, which the native side rewrites if it must."""
    view = view_of(
        quantized_activations.storage_of(x)[0] if isinstance(x, QuantizedActivations) else x
    )
    matrix = view.as_matrix()
    return as_matrix(x, view.dtype) if matrix is None else (x, matrix)


def addressable(array: Array | None) -> tuple[Array | None, View | None]:
    """For an array that an epilogue reads."""
    return (None, None) if array is None else as_matrix(array, _epilogue_type(view_of(array).dtype))


def addressable_out(call: Operation) -> tuple[Array | None, View | None]:
    """The call's own `out`, which may be None, or scratch that `deliver` copies from."""
    out = call.out
    if call.dtype not in _EPILOGUE_TYPES or (out is not None and view_of(out).row_stride() is None):
        out = call.framework.scratch(call.shape, _epilogue_type(call.dtype), call.device)
    return out, None if out is None else view_of(out).as_matrix()


def deliver(call: Operation, scratch: Array) -> Array:
    if (result := call.out) is None:
        result = call.framework.empty(call.shape, call.dtype, call.device)
    copy_array(result, scratch)
    return result


def _upload(array: Array, device: int) -> Array:
    if isinstance(array, QuantizedActivations):
        return quantized_activations.upload(array, NUMPY, device)
    return None if array is None else NUMPY.from_numpy(to_numpy(array), device)


def _epilogue_type(dtype: str) -> str:
    return dtype if dtype in _EPILOGUE_TYPES else "float32"
