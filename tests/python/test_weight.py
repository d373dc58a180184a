"""Making, reading back, moving and cutting a QuantizedWeight."""

import copy
import pickle

import numpy as np
import pytest
from problems import DEVICES, Placed, same_bits
from random_weights import BF16, FORMATS, random_codes, random_weight, values_of

import mixgemm as mg
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.regrouping import recover_group_index, regroup
from mixgemm.weights.weight import storage_of

from_codes = mg.QuantizedWeight.from_codes


def assert_holds(qw, arguments):
    returned = qw.to_codes()
    for name, value in returned.items():
        expected = arguments.get(name)
        assert same_bits(value, expected) if np.ndim(expected) else value == expected, name
    assert np.array_equal(qw.dequantize(), values_of(**arguments))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FORMATS)
def test_unpacking_returns_what_was_packed(device, name):
    rng = np.random.default_rng(0)
    for _ in range(6):
        n, bits = int(rng.integers(1, 50)), int(rng.choice([4, 8]))
        k = int(rng.integers(200 if FORMATS[name].shuffled else 1, 600))
        arguments = random_codes(rng, n, k, bits, name)
        qw = from_codes(**arguments, device=device)
        assert (qw.shape, qw.bits, qw.group_size) == ((n, k), bits, FORMATS[name].group_size)
        assert_holds(qw, arguments)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "zeros",
    [
        np.uint8(8),
        np.uint8(0),
        np.float16(8),
        BF16(3),
        np.uint8(16),
        np.float32(256),
        np.float16(-1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("change", [{}, {"scales": None}, {"offsets": np.ones((5, 2), BF16)}])
def test_zeros_keep_their_type_however_they_are_stored(device, zeros, change):
    arguments = random_codes(np.random.default_rng(0), 5, 256) | {"zeros": np.full((5, 2), zeros)}
    arguments |= change
    assert_holds(from_codes(**arguments, device=device), arguments)


@pytest.mark.parametrize("device", DEVICES)
def test_wide_integer_zeros_become_bytes(device):
    arguments = random_codes(np.random.default_rng(0), 5, 256, name="g128_zeros")
    wide = arguments | {"zeros": arguments["zeros"].astype(np.int64)}
    assert_holds(from_codes(**wide, device=device), arguments)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", DEVICES)
@pytest.mark.parametrize("placement", ["transposed", "every_other", "misaligned", "reversed"])
def test_arguments_may_be_strided(device, source, placement):
    arguments = random_codes(np.random.default_rng(0), 19, 200, name="g64_everything")
    strided = {
        name: Placed(value, source, placement).array if np.ndim(value) else value
        for name, value in arguments.items()
    }
    assert_holds(from_codes(**strided, device=device), arguments)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sizes", [(64, 128, 50), (40, 128, 1), (0, 100, 0, 30, 0), (300,)])
@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_may_be_uneven_or_unused(device, sizes, shuffled):
    rng = np.random.default_rng(0)
    index = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    arguments = random_codes(rng, 7, len(index)) | {
        "scales": rng.standard_normal((7, len(sizes)), np.float32),
        "group_index": rng.permutation(index) if shuffled else index,
    }
    assert_holds(from_codes(**arguments, device=device), arguments)


def test_regrouping_is_reversible_and_keeps_groups_whole():
    rng = np.random.default_rng(0)
    for _ in range(200):
        k, groups = int(rng.integers(1, 900)), int(rng.integers(1, 12))
        index = rng.integers(0, groups, k, np.int32)
        index = np.sort(index) if rng.random() < 0.3 else index
        regrouping = regroup(index, groups, bits=4, record_bytes=2)
        assert regrouping.k % 128 == regrouping.group_size % 16 == 0
        assert set(regrouping.source_groups) >= set(range(groups))
        assert np.array_equal(recover_group_index(regrouping, k), index)


def test_regrouping_pads_and_gathers_only_when_it_must():
    even = regroup(np.random.default_rng(0).permutation(np.arange(1000) // 128), 8, 4, 2)
    assert (even.k, even.group_size) == (1024, 128)
    cut = regroup(np.arange(64, 512) // 128, 4, 4, 2)
    assert (cut.k, cut.group_size, cut.columns) == (512, 64, None)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["bare", "channel", "g128_zeros", "g48_float_zeros", "act_order"])
@pytest.mark.parametrize(("axis", "world_size"), [(0, 3), (1, 2), (1, 5), (-1, 1)])
def test_shards_are_the_slices_of_array_split(device, name, axis, world_size):
    qw, w = random_weight(np.random.default_rng(0), 20, 448, 4, name, device)
    for rank, expected in enumerate(np.array_split(w, world_size, axis)):
        shard = qw.shard(rank, world_size, axis=axis)
        assert (shard.device, shard.group_size) == (qw.device, qw.group_size)
        assert np.array_equal(shard.dequantize(), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_copies_pickles_and_moves_keep_the_weight(device):
    arguments = random_codes(np.random.default_rng(0), 9, 300, name="act_order")
    qw = from_codes(**arguments, device=device)
    assert qw.to(qw.device) is qw
    for twin in copy.deepcopy(qw), pickle.loads(pickle.dumps(qw)), qw.to("cpu").to(device):
        assert twin.device == qw.device
        assert_holds(twin, arguments)


@pytest.mark.parametrize("device", DEVICES)
def test_storage_and_its_description_make_the_same_weight(device):
    qw, w = random_weight(np.random.default_rng(0), 9, 300, 4, "act_order", device)
    storage, layout = storage_of(qw)
    assert parse_layout(str(layout)) == layout
    assert np.array_equal(mg.QuantizedWeight(storage, layout).dequantize(), w)
    with pytest.raises(ValueError, match="was not packed as"):
        mg.QuantizedWeight(np.zeros(layout.nbytes + 1, np.uint8), layout)


@pytest.mark.parametrize("device", DEVICES)
def test_a_released_layout_still_describes_its_storage(device):
    qw, w = random_weight(np.random.default_rng(0), 32, 256, device=device)
    ending = "4224, null" if device == "cpu" else "4352, [256, 128, null, false, false]"
    layout = parse_layout(f'[32, 256, 4, 128, 2, "float16", null, null, false, {ending}]')
    assert layout == storage_of(qw)[1]
    assert np.array_equal(mg.QuantizedWeight(storage_of(qw)[0], layout).dequantize(), w)


def test_a_weight_does_not_share_memory_with_its_arguments():
    arguments = random_codes(np.random.default_rng(0), 4, 256, bits=8)
    qw, expected = from_codes(**arguments, device="cpu"), values_of(**arguments)
    for source in arguments, qw.to_codes():
        source["codes"][...] = source["scales"][...] = 0
    assert np.array_equal(qw.dequantize(), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("bits", "name"),
    [(4, "g128"), (4, "g128_zeros"), (8, "channel"), (4, "act_order"), (4, "g32_offsets")],
)
def test_packing_adds_at_most_two_percent(device, bits, name):
    arguments = random_codes(np.random.default_rng(0), 768, 1536, bits, name)
    tables = sum(arguments[t].nbytes for t in ("scales", "zeros", "offsets") if t in arguments)
    assert from_codes(**arguments, device=device).nbytes <= 1.02 * (768 * 1536 * bits / 8 + tables)


def table(value, dtype=np.float16):
    return np.full((4, 2), value, dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 7}, ValueError, "bits=7: use 2, 3, 4, 5, 6 or 8"),
        ({"group_size": 24}, ValueError, "group_size=24: use a positive multiple of 16"),
        ({"group_size": -1}, ValueError, "group_size=-1"),
        ({"group_size": 64}, ValueError, r"scales has shape \(4, 2\).* need \(4, 4\)"),
        ({"codes": [[1]]}, TypeError, "codes is a list"),
        ({"codes": np.zeros((4, 256), np.int8)}, TypeError, "codes has type int8; use uint8"),
        ({"codes": np.zeros(256, np.uint8)}, ValueError, r"codes has shape \(256,\)"),
        ({"codes": np.zeros((0, 256), np.uint8)}, ValueError, r"codes has shape \(0, 256\)"),
        ({"codes": np.eye(4, 256, 252, np.uint8) * 16}, ValueError, "codes holds 16.*0 to 15"),
        ({"scales": table(1, np.int32)}, TypeError, "scales has type int32"),
        ({"scales": table(np.inf)}, ValueError, "scales holds inf"),
        ({"zeros": table(np.nan)}, ValueError, "zeros holds nan"),
        ({"offsets": table(np.nan, BF16)}, ValueError, "offsets holds nan"),
        ({"zeros": table(1).T}, ValueError, r"zeros has shape \(2, 4\)"),
        ({"group_index": np.full(256, -1)}, ValueError, "group_index holds -1.*0 to 1"),
        ({"group_index": np.full(256, 2)}, ValueError, "group_index holds 2.*0 to 1"),
        ({"group_index": np.zeros(255, int)}, ValueError, r"group_index has shape \(255,\)"),
        ({"group_index": np.zeros(256)}, TypeError, "group_index has type float64"),
        ({"device": "gpu"}, ValueError, "device='gpu': use"),
    ],
)
def test_bad_arguments_are_named(device, change, error, message):
    arguments = random_codes(np.random.default_rng(0), 4, 256) | {"device": device}
    with pytest.raises(error, match=message):
        from_codes(**arguments | change)


@pytest.mark.parametrize(
    ("rank", "world_size", "axis", "message"),
    [(2, 2, 0, "rank=2"), (-1, 2, 0, "rank=-1"), (0, 5, 0, "world_size=5"), (0, 2, 2, "axis=2")],
)
def test_bad_shards_are_named(rank, world_size, axis, message):
    qw, _ = random_weight(np.random.default_rng(0), 4, 256)
    with pytest.raises(ValueError, match=message):
        qw.shard(rank, world_size, axis=axis)
