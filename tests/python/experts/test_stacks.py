"""`QuantizedExperts` keeps every value of the weights that it is made of."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from expert_layers import random_experts
from problems import DEVICES
from random_weights import BF16, FORMATS, Format, random_codes, random_weight, values_of

import mixgemm as mg


def values(experts):
    return np.stack([expert.dequantize() for expert in experts])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FORMATS)
def test_stack_keeps_values_through_copies(device, name):
    experts, expected = random_experts(np.random.default_rng(0), 3, 10, 272, device, name)
    assert (experts.shape, len(experts), experts.bits) == ((3, 10, 272), 3, 4)
    assert experts.to(device) is experts
    assert 0 <= experts.nbytes - 3 * experts[0].nbytes < 3 * 128
    moved = experts.to("cpu").to(device)
    for same in experts, moved, copy.deepcopy(experts), pickle.loads(pickle.dumps(experts)):
        assert same.device == experts.device
        assert np.array_equal(values(same), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_indexing_gives_views(device):
    experts, expected = random_experts(np.random.default_rng(0), 4, 8, 64, device)
    assert np.array_equal(experts[-1].dequantize(), expected[3])
    assert np.array_equal(values(experts[1:3]), expected[1:3])
    assert experts[np.int64(1)]._pointer == experts[1:]._pointer
    assert experts[1]._pointer == experts._pointer + experts.nbytes // 4
    for index, error in (4, IndexError), (1.0, TypeError), (slice(0, 4, 2), ValueError):
        with pytest.raises(error):
            experts[index]


MIXTURES = {
    "scale_types": [Format(32), Format(32, BF16), Format(32), Format(32, np.float32)],
    "zeros": [Format(32), Format(32, zeros=np.uint8), Format(32, zeros=np.float16), Format(32)],
    "offsets": [Format(32), Format(32, offsets=np.float16), Format(32, scales=None)],
    "offsets_first": [Format(32, offsets=np.float16), Format(32)],
    "act_order": [Format(32), Format(32, shuffled=True), Format(32, zeros=np.uint8), Format(32)],
    "one_group": [Format(None), Format(256, zeros=np.uint8), Format(None, scales=None)],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mixture", MIXTURES)
def test_unlike_formats_are_promoted_exactly(device, mixture):
    rng = np.random.default_rng(0)
    made = [random_weight(rng, 6, 160, 4, form, device) for form in MIXTURES[mixture]]
    weights, expected = zip(*made, strict=True)
    assert np.array_equal(values(mg.QuantizedExperts.stack(weights)), np.stack(expected))


@pytest.mark.parametrize("device", DEVICES)
def test_packings_that_depend_on_values_are_unified(device):
    rng = np.random.default_rng(0)
    codes = [random_codes(rng, 6, 128, 4, Format(32, BF16, np.uint8)) for _ in range(4)]
    codes[0]["zeros"][...] = 8
    codes[2]["scales"][0, 0] = 64
    codes[3]["zeros"][0, 0] = 200
    experts = mg.QuantizedExperts.stack(
        mg.QuantizedWeight.from_codes(**each, device=device) for each in codes
    )
    assert np.array_equal(values(experts), np.stack([values_of(**each) for each in codes]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["g64_zeros", "act_order_g32"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_shards_are_cut_as_array_split_cuts(device, name, axis):
    experts, expected = random_experts(np.random.default_rng(0), 5, 10, 200, device, name)
    for rank, part in enumerate(np.array_split(expected, 3, axis)):
        assert np.array_equal(values(experts.shard(rank, 3, axis=axis)), part)


@pytest.mark.parametrize("device", DEVICES)
def test_shards_that_use_unlike_numbers_of_groups(device):
    experts, expected = random_experts(np.random.default_rng(0), 4, 4, 512, device, "act_order_g32")
    assert len({expert.shard(0, 32, axis=1).to_codes()["scales"].shape for expert in experts}) > 1
    assert np.array_equal(values(experts.shard(0, 32, axis=2)), expected[..., :16])


@pytest.mark.parametrize("device", DEVICES)
def test_gated_shards_take_from_both_halves(device):
    experts, expected = random_experts(np.random.default_rng(0), 2, 10, 64, device)
    part = experts.shard(1, 2, axis=1, gated=True)
    assert np.array_equal(values(part), expected[:, [3, 4, 8, 9]])


def test_a_generator_is_stacked_in_little_more_than_the_stack():
    codes = random_codes(np.random.default_rng(0), 128, 1024)
    weights = (mg.QuantizedWeight.from_codes(**codes, device="cpu") for _ in range(64))
    tracemalloc.start()
    experts = mg.QuantizedExperts.stack(weights, count=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * experts.nbytes


def test_what_cannot_be_stacked_or_sharded_is_named():
    rng = np.random.default_rng(0)
    one, stack = random_weight(rng, 8, 256)[0], mg.QuantizedExperts.stack
    for others, message in [
        ((9, 256), "N=9"),
        ((8, 384), "K=384"),
        ((8, 256, 8), "bits=8"),
        ((8, 256, 4, "g32_bf16"), "group_size=32"),
    ]:
        with pytest.raises(ValueError, match=rf"weights\[1\] has {message}"):
            stack([one, random_weight(rng, *others)[0]])
    for weights in [None], [one, None]:
        with pytest.raises(TypeError, match="is a NoneType"):
            stack(weights)
    for weights, count, message in ([], None, "empty"), ([one], 2, "1"), ([one, one], 1, "more"):
        with pytest.raises(ValueError, match=message):
            stack(weights, count=count)
    for options in {"axis": 3}, {"axis": 2, "gated": True}, {"axis": 0}:
        with pytest.raises(ValueError, match=r"axis|world_size"):
            stack([one]).shard(0, 2, **options)
