"""`quantize_activations`: floating-point rows to int8 or FP8 codes with float32 scales."""

import numpy as np

from mixgemm.arrays import CPU, FLOAT_TYPES, Array, framework_of, native, numpy_dtype
from mixgemm.arrays.operands import GpuOperation, host_rows, rows_view
from mixgemm.arrays.quantized_activations import (
    BLOCK_SIZE,
    CODE_DTYPES,
    QuantizedActivations,
    gpu_shapes,
)
from mixgemm.cpu import integer
from mixgemm.weights.plain import is_integer

_MAX_ROWS = 2**31 - 4


def quantize_activations(
    x: Array, *, block_size: int | None = BLOCK_SIZE, code_type: str = "int"
) -> QuantizedActivations:
    """Quantizes x [..., K] where it lies, in blocks of 128 or, with None, by rows.

    For int8, a scale is the largest magnitude over 127, and a code is
    floor(127 * (x / largest) + 0.5). With `code_type="e4m3"`, a scale is the largest magnitude over
    448, and a code is the FP8 value nearest to x / scale.
    """
    x = framework_of(x, "x").materialize(x, None)
    view = rows_view(x, "x", FLOAT_TYPES)
    if block_size is not None and not (is_integer(block_size) and block_size == BLOCK_SIZE):
        raise ValueError(f"block_size={block_size!r}: use {BLOCK_SIZE}, or None for whole rows")
    if not (isinstance(code_type, str) and code_type in CODE_DTYPES):
        raise ValueError(f"code_type={code_type!r}: use 'int' for int8, or 'e4m3' for FP8")
    if view.shape[-1] == 0 or view.rows > _MAX_ROWS:
        raise ValueError(f"x has shape {view.shape}; it needs columns, and under 2**31 rows")
    block_size = None if block_size is None else BLOCK_SIZE
    dtype = x.dtype if hasattr(x, "dtype") else numpy_dtype(view.dtype)

    if view.device == CPU:
        with np.errstate(over="ignore"):
            codes, scales = integer.quantize(host_rows(x).astype(np.float32), code_type, block_size)
        wrap = framework_of(x).wrap
        codes = wrap(codes.reshape(view.shape))
        scales = wrap(scales.reshape(*view.shape[:-1], scales.shape[1]))
    else:
        call = GpuOperation.beside(x, view)
        codes_shape, scales_shape = gpu_shapes(view.shape, block_size)
        codes, packed = call.result(codes_shape, CODE_DTYPES[code_type])
        scales, stored = call.result(scales_shape, "float32")
        if view.rows:
            rule = bool(block_size), code_type == "e4m3"
            native().quantize_activations(
                call.matrix(view), *rule, packed.pointer, stored.pointer, call.stream
            )
    return QuantizedActivations(codes, scales, view.shape, dtype, block_size)
