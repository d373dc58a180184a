"""The product and its epilogue, in float32."""

import numpy as np

from mixgemm.arrays import Array, HostArray, numpy_dtype, to_numpy
from mixgemm.arrays.operands import host_rows
from mixgemm.arrays.quantized_activations import QUANTIZERS, QuantizedActivations
from mixgemm.cpu import integer
from mixgemm.cpu.activations import ACTIVATIONS, UP_ACTIVATIONS
from mixgemm.dispatch.call import Call, Operation
from mixgemm.weights.cpu_storage import unpack
from mixgemm.weights.weight import storage_of

# Weights are dequantized a slab at a time, so that the float matrix never exists whole.
_SLAB_ELEMENTS = 1 << 20


def run(call: Call) -> Array:
    with np.errstate(all="ignore"):  # a row that is not finite passes through, as on the GPU
        sums = _multiply(input_rows(call), call)
        return finish(_activate(sums, call), call)


def finish(values: HostArray, call: Operation) -> Array:
    """Adds the residual to float32 rows, and rounds them into the call's result."""
    if call.residual is not None:
        values = values + host_rows(call.residual).astype(np.float32)
    values = values.astype(numpy_dtype(call.dtype)).reshape(call.shape)
    if call.out is None:
        return call.framework.wrap(values)
    to_numpy(call.out)[...] = values
    return call.out


def input_rows(call: Operation) -> HostArray:
    if isinstance(call.x, QuantizedActivations):
        codes, scales = host_rows(call.x.codes), host_rows(call.x.scales)
        return integer.dequantize(codes, scales, call.x.block_size)
    rows = host_rows(call.x).astype(np.float32, order="C")
    if call.input == "float":
        return rows
    code_type, block_size = QUANTIZERS[call.input]
    return integer.dequantize(*integer.quantize(rows, code_type, block_size), block_size)


def _multiply(x: HostArray, call: Call) -> HostArray:
    storage, layout = storage_of(call.weight)
    sums = np.empty((len(x), layout.n), np.float32)
    step = max(1, _SLAB_ELEMENTS // layout.k)
    for first in range(0, layout.n if len(x) else 0, step):
        channels = slice(first, first + step)
        weights = unpack(to_numpy(storage), layout, channels).dequantize()
        if call.batch_invariant:  # BLAS orders its sums by the shape, so always give it the same
            sums[:, channels] = [weights @ row.copy() for row in x]
        else:
            sums[:, channels] = x @ weights.T
    return sums


def _activate(sums: HostArray, call: Call) -> HostArray:
    """Applies the bias, the activation and the gate."""
    if call.bias is not None:
        sums += to_numpy(call.bias).astype(np.float32)
    values = sums[:, : call.shape[-1]]
    if call.activation is not None:
        values = ACTIVATIONS[call.activation](values)
    if call.gated:
        up = sums[:, call.shape[-1] :]
        values = values * UP_ACTIVATIONS.get(call.activation, np.asarray)(up)
    return values
