"""`linear`: the product of activations and a quantized weight."""

import numpy as np

from mixgemm.arrays import (
    FLOAT_TYPES,
    Array,
    dtype_name,
    framework_of,
    numpy_dtype,
    to_numpy,
    view_of,
)
from mixgemm.cpu.product import apply_epilogue, multiply
from mixgemm.weight import QuantizedWeight


def linear(
    x,
    qw,
    bias=None,
    *,
    activation=None,
    gated=False,
    residual=None,
    out_dtype=None,
    quantize_input=None,
    batch_invariant=False,
    tile=None,
    out=None,
    stream=None,
):
    view = view_of(x, "x", FLOAT_TYPES)
    if view.shape[-1:] != qw.shape[1:]:
        raise ValueError(f"x has shape {view.shape}; this weight needs [..., {qw.shape[1]}]")
    with np.errstate(all="ignore"):
        rows = to_numpy(x).astype(np.float32).reshape(-1, qw.shape[1])
        sums = multiply(rows, to_numpy(qw._storage), qw._layout, batch_invariant=batch_invariant)
        y = apply_epilogue(
            sums,
            None if bias is None else to_numpy(bias),
            activation,
            gated,
            None if residual is None else to_numpy(residual),
        )
        dtype = view.dtype if out_dtype is None else dtype_name(out_dtype)
        y = y.astype(numpy_dtype(dtype)).reshape(*view.shape[:-1], y.shape[1])
    if out is None:
        return framework_of(x).wrap(y)
    to_numpy(out)[...] = y
    return out
