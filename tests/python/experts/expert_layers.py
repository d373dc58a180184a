"""Random layers of experts, and their results in float64."""

import numpy as np
from problems import ACTIVATIONS, gaussian, on_device
from random_weights import BF16, random_weight

import mixgemm as mg
from mixgemm.arrays import to_numpy

GATES = ["silu", "gelu", "gelu_tanh", "swiglu_oai"]


def random_experts(rng, count, n, k, device="cpu", name="g32_bf16", bits=4):
    weights, values = zip(
        *(random_weight(rng, n, k, bits, name, device) for _ in range(count)), strict=True
    )
    return mg.QuantizedExperts.stack(weights), np.stack(values).astype(np.float64)


def gate(sums, activation):
    first, second = np.split(sums, 2, axis=-1)
    if activation != "swiglu_oai":
        return ACTIVATIONS[activation](first) * second
    first = np.minimum(first, 7)
    return first / (1 + np.exp(-1.702 * first)) * (second.clip(-7, 7) + 1)


def assert_close(result, expected, dtype=np.float16, roundings=1):
    """Row by row, so that one wrong token cannot hide among many."""
    result = to_numpy(result).astype(np.float64)
    assert result.shape == expected.shape
    error, size = (np.linalg.norm(a, axis=-1) for a in (result - expected, expected))
    assert (error <= roundings * (6e-3 if dtype == BF16 else 1e-3) * size).all(), error / size


class Layer:
    def __init__(self, device, count=4, hidden=64, inner=32, name="g32_bf16", bits=4, seed=0):
        self.rng, self.device, self.count = np.random.default_rng(seed), device, count
        form = device, name, bits
        self.gate_up, self.gate_up_values = random_experts(
            self.rng, count, 2 * inner, hidden, *form
        )
        self.down, self.down_values = random_experts(self.rng, count, hidden, inner, *form)

    def inputs(self, tokens, top_k=2, dtype=np.float16):
        x = gaussian(self.rng, tokens, self.gate_up.shape[2], dtype=dtype)
        ids = self.rng.integers(0, self.count, (tokens, top_k), np.int32)
        return x, ids, self.rng.uniform(0.2, 1, ids.shape).astype(np.float32)

    def run(self, x, ids, weights, **options):
        """Host arrays go to the layer's device first."""

        def place(value):
            return on_device(value, self.device) if isinstance(value, np.ndarray) else value

        options = {name: place(value) for name, value in options.items()}
        y = mg.moe(place(x), self.gate_up, self.down, place(ids), place(weights), **options)
        return to_numpy(y)

    def expected(
        self, x, ids, weights, activation="silu", gate_up_bias=None, down_bias=None, residual=0
    ):
        y = np.zeros((*x.shape[:-1], self.down.shape[1]))
        for place, e in np.ndenumerate(ids):
            if 0 <= e < self.count:
                sums = self.gate_up_values[e] @ x[place[:-1]].astype(np.float64)
                sums += 0 if gate_up_bias is None else gate_up_bias[e].astype(np.float64)
                output = self.down_values[e] @ gate(sums, activation)
                output += 0 if down_bias is None else down_bias[e].astype(np.float64)
                y[place[:-1]] += float(weights[place]) * output
        return y + np.asarray(residual, np.float64)

    def check(self, x, ids, weights, **options):
        y = self.run(x, ids, weights, **options)
        assert y.dtype == x.dtype
        assert_close(y, self.expected(x, ids, weights, **options), x.dtype, roundings=3)
        return y
