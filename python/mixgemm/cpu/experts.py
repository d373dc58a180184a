"""The operations on experts, as one ordinary product per expert."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixgemm.arrays import HALF_TYPES, Array, HostArray, numpy_dtype, to_numpy
from mixgemm.arrays.operands import host_rows
from mixgemm.cpu import product
from mixgemm.dispatch.call import Operation, check_call
from mixgemm.dispatch.expert_calls import GroupedCall, MoeCall
from mixgemm.weights.experts import QuantizedExperts


def run_grouped(call: GroupedCall) -> Array:
    ends = np.maximum.accumulate(to_numpy(call.ends).clip(0, call.m)).tolist()
    values = np.zeros(call.shape, np.float32)
    with np.errstate(all="ignore"):  # A row that is not finite passes through, as on the GPU.
        x = product.input_rows(call)
        for index, rows in enumerate(map(slice, [0, *ends], ends)):
            if rows.start < rows.stop:
                expert = _Expert(call, call.experts, call.bias, index)
                values[rows] = expert(x[rows], call.activation, gated=call.gated)
        return product.finish(values, call)


def run_moe(call: MoeCall) -> Array:
    x, ids = host_rows(call.x), host_rows(call.expert_ids)
    chosen = (ids >= 0) & (ids < len(call.down))
    options = {"quantize_input": None if call.input == "float" else call.input}
    # The GPU keeps the gate's result in 16 bits, and so does this wherever x has that type.
    hidden_type = call.dtype if call.dtype in HALF_TYPES else "float32"
    products = np.zeros((call.top_k, call.m, call.shape[-1]), np.float32)
    with np.errstate(all="ignore"):
        weights = host_rows(call.expert_weights).astype(np.float32)
        for index in np.unique(ids[chosen]).tolist():
            tokens, slots = np.nonzero(ids == index)
            gate_up = _Expert(call, call.gate_up, call.gate_up_bias, index)
            down = _Expert(call, call.down, call.down_bias, index)
            hidden = gate_up(x[tokens], call.activation, gated=True, **options)
            outputs = down(hidden.astype(numpy_dtype(hidden_type)), None, **options)
            products[slots, tokens] = weights[tokens, slots, None] * outputs
        values = np.zeros(products.shape[1:], np.float32)
        for slot in products:
            values += slot
        return product.finish(values, call)


class _Expert:
    """One expert's product, with a float32 result."""

    def __init__(
        self, call: Operation, experts: QuantizedExperts, biases: Array | None, index: int
    ) -> None:
        self._weight, self._invariant = experts[index], call.batch_invariant
        self._bias = None if biases is None else to_numpy(biases)[index]

    def __call__(self, x: HostArray, activation: str | None, **options: Any) -> HostArray:
        options.update(batch_invariant=self._invariant, out_dtype="float32")
        call = check_call(x, self._weight, self._bias, **options)
        return np.asarray(product.run(replace(call, activation=activation)))
