"""The arguments of one `linear` call, checked, in the form that both backends take."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixgemm.arrays import (
    CPU,
    FLOAT_TYPES,
    NUMPY,
    Array,
    Framework,
    View,
    device_name,
    dtype_name,
    framework_of,
    quantized_activations,
    stream_handle,
    view_of,
)
from mixgemm.arrays.quantized_activations import QUANTIZERS, QuantizedActivations
from mixgemm.arrays.registry import check_writable
from mixgemm.weights.weight import QuantizedWeight, storage_of

ACTIVATIONS = ("silu", "gelu", "gelu_tanh")
MAX_ROWS = 2**31 - 1024  # the kernels count rows, a tile at a time, in 32 bits


@dataclass(frozen=True)
class Operation:
    """What `linear` has in common with the operations on experts."""

    x: Array | QuantizedActivations
    activation: str | None
    residual: Array | None
    out: Array | None
    input: str  # "float", or a key of QUANTIZERS
    batch_invariant: bool
    stream: object
    shape: tuple[int, ...]  # of the result
    dtype: str  # of the result
    framework: Framework  # of x
    device: int  # of x

    @property
    def m(self) -> int:
        return math.prod(self.shape[:-1])


@dataclass(frozen=True)
class Call(Operation):
    weight: QuantizedWeight
    bias: Array | None
    gated: bool
    tile: Any


def check_call(
    x: Array | QuantizedActivations,
    qw: QuantizedWeight,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Array | None = None,
    out_dtype: Any = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
    tile: Any = None,
    out: Array | None = None,
    stream: object = None,
    name: str = "qw",
) -> Call:
    """`name` is what messages call the weight."""
    if not isinstance(qw, QuantizedWeight):
        raise TypeError(f"qw is a {type(qw).__name__}; pass a QuantizedWeight, as quantize makes")
    n, k = qw.shape
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("quantize_input", quantize_input, tuple(QUANTIZERS))
    check_flags(gated=gated, batch_invariant=batch_invariant)
    if gated and n % 2:
        raise ValueError(f"gated=True splits N in halves, but {name} has N = {n}; it must be even")

    if isinstance(x, QuantizedActivations):
        array, x_shape, x_dtype = (
            quantized_activations.storage_of(x)[0],
            x.shape,
            dtype_name(x.dtype),
        )
        view, kind = view_of(array), _kind_of(x, quantize_input)
    else:
        array, view, kind = x, view_of(x, "x", FLOAT_TYPES), quantize_input or "float"
        x_shape, x_dtype = view.shape, view.dtype
    if x_shape[-1:] != (k,):
        raise ValueError(f"x has shape {x_shape}; {name} has K = {k} and needs [..., {k}]")
    if math.prod(x_shape[:-1]) > MAX_ROWS:
        raise ValueError(f"x has shape {x_shape}; it may have at most {MAX_ROWS} rows")
    dtype = x_dtype if out_dtype is None else _result_type(out_dtype)

    call = Call(
        x=x,
        weight=qw,
        bias=bias,
        activation=activation,
        gated=bool(gated),
        residual=residual,
        out=out,
        input=kind,
        batch_invariant=bool(batch_invariant),
        tile=tile,
        stream=stream,
        shape=(*x_shape[:-1], n // 2 if gated else n),
        dtype=dtype,
        framework=framework_of(array),
        device=view.device,
    )
    check_place(call, qw, name, tile)
    bias_view = check_operand(call, "bias", (n,))
    residual_view = check_operand(call, "residual", call.shape)
    if (out_view := check_operand(call, "out", call.shape)) is not None:
        inputs = {"x": view, name: view_of(storage_of(qw)[0]), "bias": bias_view}
        check_out(call, out_view, inputs, residual_view)
    return call


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name}={value!r}: use None, {', '.join(map(repr, choices))}")


def check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, int | np.bool_) or flag not in (0, 1):
            raise TypeError(f"{name}={flag!r}: use True or False")


def _kind_of(xq: QuantizedActivations, quantize_input: str | None) -> str:
    kind = next(name for name, rule in QUANTIZERS.items() if rule == (xq.code_type, xq.block_size))
    if quantize_input not in (None, kind):
        raise ValueError(f"quantize_input={quantize_input!r}, but x is already {kind}; omit it")
    return kind


def _result_type(out_dtype: Any) -> str:
    name = dtype_name(out_dtype) if isinstance(out_dtype, Hashable) else None
    if name is None or name not in FLOAT_TYPES:
        raise TypeError(f"out_dtype={out_dtype!r}: use {', '.join(FLOAT_TYPES)} or None")
    return name


def check_place(call: Operation, weight: QuantizedWeight, name: str, tile: Any = None) -> None:
    place = device_name(call.device)
    if place != weight.device and not (call.device == CPU and call.framework is NUMPY):
        raise ValueError(
            f"x is on {place} but {name} is on {weight.device}; move x, or use {name}.to({place!r})"
        )
    if call.stream is not None:
        stream_handle(call.stream)
    if weight.device == "cpu":
        for option, value in ("tile", tile), ("stream", call.stream):
            if value is not None:
                raise ValueError(
                    f"{option}={value!r}, but {name} is on the CPU, which has none; omit it"
                )
    packing = storage_of(weight)[1].packing
    if call.input.endswith("_block128") and packing is not None and packing.gathered:
        by_rows = call.input.replace("block128", "row")
        raise ValueError(
            f"{name} has a group_index that reorders columns, so x needs one scale per row: use "
            f'quantize_input="{by_rows}", or quantize_activations(x, block_size=None)'
        )


def check_operand(
    call: Operation, name: str, shape: tuple[int, ...], dtypes: tuple[str, ...] = FLOAT_TYPES
) -> View | None:
    array = getattr(call, name)
    if array is None:
        return None
    view, framework = view_of(array, name, dtypes), framework_of(array)
    if view.shape != shape:
        raise ValueError(f"{name} has shape {view.shape}; this call needs {shape}")
    if view.device != call.device:
        raise ValueError(
            f"{name} is on {device_name(view.device)}; move it to x's {device_name(call.device)}"
        )
    if view.device != CPU and framework is not call.framework:  # each has its own current stream
        raise TypeError(f"{name} is a {framework.name} array; use {call.framework.name}, as x does")
    return view


def check_out(
    call: Operation, out: View, inputs: dict[str, View | None], residual: View | None
) -> None:
    if out.dtype != call.dtype:
        raise TypeError(
            f"out has type {out.dtype} but the result is {call.dtype}; match them with out_dtype"
        )
    check_writable(call.out, out)
    for name, view in inputs.items():
        if view is not None and out.overlaps(view):
            raise ValueError(f"out overlaps {name}; it may share memory only with residual")
    if residual is not None and out.overlaps(residual) and not out.same_elements(residual):
        raise ValueError("out overlaps a part of residual; they must be the same array, or apart")
