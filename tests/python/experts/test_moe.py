"""`moe` against float64, on every backend."""

import numpy as np
import pytest
from expert_layers import GATES, Layer, assert_close, random_experts
from problems import DEVICES, INPUTS, PLACEMENTS, Placed, gaussian, same_bits
from random_weights import BF16

import mixgemm as mg

on_every_device = pytest.mark.parametrize("device", DEVICES)


@on_every_device
@pytest.mark.parametrize(
    ("name", "bits", "dtype"),
    [
        ("g32_bf16", 4, BF16),
        ("g128", 4, np.float16),
        ("g64_zeros", 4, np.float32),
        ("channel", 8, np.float64),
        ("act_order_g32", 4, np.float16),
    ],
)
def test_formats_and_odd_sizes(device, name, bits, dtype):
    layer = Layer(device, 3, hidden=150, inner=75, name=name, bits=bits)
    layer.check(*layer.inputs(5, dtype=dtype))


@on_every_device
@pytest.mark.parametrize(("tokens", "top_k"), [(0, 2), (3, 0), (1, 1), (1, 11), (9, 3), (140, 2)])
def test_numbers_of_tokens_and_choices(device, tokens, top_k):
    layer = Layer(device)
    layer.check(*layer.inputs(tokens, top_k))


@on_every_device
@pytest.mark.parametrize("tokens", [1, 80])
def test_every_choice_on_one_expert(device, tokens):
    layer = Layer(device)
    x, ids, weights = layer.inputs(tokens, 3)
    layer.check(x, np.full_like(ids, 2), weights)


@on_every_device
def test_most_experts_empty(device):
    layer = Layer(device, 4)
    layer.count, picks = 1024, np.arange(1024) % 4
    layer.gate_up = mg.QuantizedExperts.stack([layer.gate_up[e] for e in picks])
    layer.down = mg.QuantizedExperts.stack([layer.down[e] for e in picks])
    layer.gate_up_values, layer.down_values = layer.gate_up_values[picks], layer.down_values[picks]
    x, ids, weights = layer.inputs(6)
    ids[0] = 0, 1023
    layer.check(x, ids, weights)


@on_every_device
@pytest.mark.parametrize("id_type", [np.int32, np.int64])
@pytest.mark.parametrize("tokens", [3, 40])
def test_ids_out_of_range_add_nothing(device, id_type, tokens):
    layer, limits = Layer(device), np.iinfo(id_type)
    x, ids, weights = layer.inputs(tokens, 3)
    ids = ids.astype(id_type)
    ids[0], ids[1, 1] = (-1, 4, limits.max), limits.min
    ids[2, 0] = 2**32 + 1 if id_type == np.int64 else 2**16 + 1  # Truncated, it would be valid.
    weights[(ids < 0) | (ids > 3)] = np.nan
    y = layer.check(x, ids, weights, down_bias=gaussian(layer.rng, 4, 64))
    assert not y[0].any()


@on_every_device
@pytest.mark.parametrize("quantize_input", INPUTS)
@pytest.mark.parametrize("activation", ["silu", "swiglu_oai"])
def test_nan_stays_in_its_token(device, quantize_input, activation):
    layer = Layer(device, name="g128")
    x, ids, weights = layer.inputs(12)
    options = {"quantize_input": quantize_input, "activation": activation}
    clean = layer.run(x, ids, weights, **options)
    x[3, 5], weights[7, 1] = np.nan, np.nan
    y, others = layer.run(x, ids, weights, **options), np.delete(np.arange(12), [3, 7])
    assert np.isnan(y[[3, 7]]).all()
    assert same_bits(y[others], clean[others])


@on_every_device
@pytest.mark.parametrize("activation", GATES)
def test_gates_biases_and_residual(device, activation):
    layer = Layer(device)
    x, ids, weights = layer.inputs(6)
    addends = {
        "gate_up_bias": 5 * gaussian(layer.rng, 4, 64, dtype=np.float32),
        "down_bias": gaussian(layer.rng, 4, 64, dtype=BF16),
        "residual": gaussian(layer.rng, 6, 64),
    }
    layer.check(x, ids, weights.astype(BF16), activation=activation, **addends)


@on_every_device
@pytest.mark.parametrize("quantize_input", INPUTS[1:])
def test_quantized_inputs(device, quantize_input):
    layer = Layer(device, hidden=256, inner=128, name="g128")
    inputs = layer.inputs(6)
    y = layer.run(*inputs, quantize_input=quantize_input)
    assert_close(y, layer.expected(*inputs), roundings=60 if "fp8" in quantize_input else 30)
    assert not same_bits(y, layer.run(*inputs))


@on_every_device
def test_leading_dimensions_and_stacks_of_unlike_formats(device):
    layer = Layer(device)
    layer.down, layer.down_values = random_experts(layer.rng, 4, 40, 32, device, "channel", 8)
    inputs = layer.inputs(6)
    layer.check(*(array.reshape(2, 3, -1) for array in inputs))
    layer.check(*(array[0] for array in inputs))


@on_every_device
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_strides(device, placement):
    layer = Layer(device)
    inputs = layer.inputs(5)
    addends = {name: gaussian(layer.rng, 4, 64) for name in ("gate_up_bias", "down_bias")}
    addends["residual"] = gaussian(layer.rng, 5, 64)
    x, ids, weights = (Placed(array, device, placement).array for array in inputs)
    placed = {name: Placed(array, device, placement) for name, array in addends.items()}
    options = {name: each.array for name, each in placed.items()}
    y = mg.moe(x, layer.gate_up, layer.down, ids, weights, **options, out=options["residual"])
    assert y is options["residual"]
    assert same_bits(y, layer.run(*inputs, **addends))
    assert placed["residual"].surroundings_are_intact()


@on_every_device
def test_host_arrays_go_to_the_experts(device):
    layer = Layer(device)
    x, ids, weights = layer.inputs(3)
    y = mg.moe(x, layer.gate_up, layer.down, ids, weights)
    assert isinstance(y, np.ndarray)
    assert same_bits(y, layer.run(x, ids, weights))


@on_every_device
def test_batch_invariance(device):
    layer = Layer(device, hidden=512, inner=128)
    inputs = layer.inputs(70, 3, np.float32)
    whole = layer.run(*inputs, batch_invariant=True)
    for rows in slice(0, 1), slice(60, 69):
        part = layer.run(*(array[rows] for array in inputs), batch_invariant=True)
        assert same_bits(part, whole[rows])


@on_every_device
def test_shards_sum_to_the_layer(device):
    layer = Layer(device, inner=96)
    x, ids, weights = layer.inputs(5, dtype=np.float32)
    by_expert = by_channel = 0
    for rank in range(2):
        stacks = (stack.shard(rank, 2, axis=0) for stack in (layer.gate_up, layer.down))
        by_expert += mg.moe(x, *stacks, ids - 2 * rank, weights)
        gate_up = layer.gate_up.shard(rank, 2, axis=1, gated=True)
        by_channel += mg.moe(x, gate_up, layer.down.shard(rank, 2, axis=2), ids, weights)
    for y in by_expert, by_channel:
        assert_close(y, layer.expected(x, ids, weights), roundings=3)


def test_bad_arguments_are_named_and_leave_out_alone():
    layer = Layer("cpu")
    x, ids, weights = layer.inputs(4)
    out = np.ones_like(x)
    good = {"x": x, "gate_up": layer.gate_up, "down": layer.down, "out": out}
    good |= {"expert_ids": ids, "expert_weights": weights}
    for change, error, message in [
        ({"down": layer.down[0]}, TypeError, "down is a QuantizedWeight"),
        ({"down": layer.down[1:]}, ValueError, r"needs \[3, 64, K\]"),
        ({"down": layer.gate_up}, ValueError, r"needs \[4, 128, K\]"),
        ({"x": x[:, 1:]}, ValueError, "gate_up has K = 64"),
        ({"expert_ids": ids[1:]}, ValueError, r"needs \[4, top_k\]"),
        ({"expert_ids": weights}, TypeError, "expert_ids has type float32"),
        ({"expert_weights": None}, TypeError, "expert_weights is a NoneType"),
        ({"expert_weights": weights[:, :1]}, ValueError, "expert_weights has shape"),
        ({"gate_up_bias": x[0]}, ValueError, "gate_up_bias has shape"),
        ({"down_bias": out}, ValueError, "out overlaps down_bias"),
        ({"x": out}, ValueError, "out overlaps x"),
        ({"residual": x[1:]}, ValueError, "residual has shape"),
        ({"activation": "relu"}, ValueError, "swiglu_oai"),
        ({"quantize_input": "int4"}, ValueError, "quantize_input"),
        ({"stream": 0}, ValueError, "on the CPU"),
    ]:
        with pytest.raises(error, match=message):
            mg.moe(**good | change)
    assert (out == 1).all()
