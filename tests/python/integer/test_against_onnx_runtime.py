"""W4A8 against ONNX Runtime's MatMulNBits on the CPU, at accuracy level 4, on its tests' shapes.

That kernel scales activations by the weights' blocks and we by 128, so the two agree only within
their quantization errors. Where quantizing loses nothing, they must agree exactly.
"""

import itertools

import numpy as np
import pytest
from integer_places import assert_same, integers, normal, on_kernels, put

import mixgemm as mg
from mixgemm.arrays import to_numpy

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def nibbles(codes, multiple):
    padded = np.pad(codes, ((0, 0), (0, -codes.shape[1] % multiple)))
    return padded[:, ::2] | padded[:, 1::2] << 4


def matmul_nbits(codes, scales, zeros, bias, block):
    """The operator as a function of x."""
    (n, k), helper = codes.shape, onnx.helper
    inputs = {
        "B": nibbles(codes, block).reshape(n, -1, block // 2),
        "scales": scales,
        "zeros": None if zeros is None else nibbles(zeros, 2),
        "g_idx": None,
        "bias": bias,
    }
    names = ["x", *("" if array is None else name for name, array in inputs.items())]
    attributes = {"K": k, "N": n, "bits": 4, "block_size": block, "accuracy_level": 4}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **attributes)],
        "product",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["m", k])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["m", n])],
        [onnx.numpy_helper.from_array(inputs[name], name) for name in names[1:] if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda x: session.run(None, {"x": x})[0]


class Pair:
    """One layer in both libraries. Scales are powers of two, so that integer sums stay exact."""

    def __init__(self, place, n, k, block, with_zeros, with_bias):
        shape = n, -(-k // block)
        codes = integers((n, k), np.uint8) >> 4
        scales = np.ldexp(np.float32(1), -6 - (integers(shape, np.uint8, 1) >> 7).astype(int))
        zeros = integers(shape, np.uint8, 2) >> 4 if with_zeros else None
        bias = integers(n, np.int8, 3).astype(np.float32) / 64 if with_bias else None
        self.theirs = matmul_nbits(codes, scales, zeros, bias, block)
        self.qw = mg.QuantizedWeight.from_codes(
            codes, scales, bits=4, group_size=block, zeros=zeros, device=place
        )
        self.place, self.bias, self.k = place, bias, k

    def ours(self, x):
        x, bias = put(x, self.place), put(self.bias, self.place)
        return to_numpy(mg.linear(x, self.qw, bias, quantize_input="int8_block128"))

    def compare(self, m):
        whole = integers((m, self.k), np.int8, 4).clip(-127).astype(np.float32)
        whole[:, ::16] = 127  # so that every block, of any size, has a scale of 1
        assert_same(self.ours(whole), self.theirs(whole))

        x = normal((m, self.k), "float32") / 4
        y, weights = self.ours(x), self.qw.dequantize().astype(np.float64)
        np.testing.assert_allclose(y, self.theirs(x), rtol=0.02, atol=0.1)

        # Rounding errors are uniform within half a step: allow their sum six deviations.
        steps = np.repeat(mg.quantize_activations(x).scales, 128, axis=1)[:, : self.k]
        unquantized = x @ weights.T + (0 if self.bias is None else self.bias)
        assert np.all(np.abs(y - unquantized) <= 6 * np.sqrt(steps**2 @ weights.T**2 / 12) + 1e-6)


def compare_all(place, ms, ns, k, block):
    for n, with_zeros, with_bias in itertools.product(ns, [False, True], [False, True]):
        pair = Pair(place, n, k, block, with_zeros, with_bias)
        for m in ms:
            pair.compare(m)


every_depth = pytest.mark.parametrize("k", [16, 32, 93, 1024, 1234])
every_block = pytest.mark.parametrize("block", [16, 32, 64, 128])
without_emulator = pytest.mark.parametrize(
    "place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@on_kernels
@every_depth
@every_block
def test_small_shapes(place, k, block):
    compare_all(place, [1, 2], [1, 2, 32], k, block)


@without_emulator
@every_depth
@every_block
def test_larger_shapes(place, k, block):
    compare_all(place, [100], [1, 2, 32], k, block)
    compare_all(place, [1, 2, 100], [288], k, block)


@without_emulator
def test_the_largest_shape(place):
    Pair(place, 6144, 2048, 32, with_zeros=True, with_bias=True).compare(369)
