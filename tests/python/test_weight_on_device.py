"""Joining, cutting, building and expanding weights, none of which moves them to the host."""

import numpy as np
import pytest
from problems import DEVICES, PLACEMENTS, Placed, on_device, same_bits
from random_weights import BF16, FORMATS, random_codes, random_weight, values_of

import mixgemm as mg
from mixgemm.arrays import native, to_numpy
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.weights.weight import storage_of

from_codes = mg.QuantizedWeight.from_codes


def sharing_groups(rng, heights, k, bits, name):
    parts = [random_codes(rng, n, k, bits, name) for n in heights]
    return [part | {"group_index": parts[0].get("group_index")} for part in parts]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FORMATS)
def test_joining_gives_the_weight_of_the_stacked_arrays(device, name):
    parts = sharing_groups(np.random.default_rng(0), (17, 1, 6), 300, 4 << len(name) % 2, name)
    joined = mg.concatenate(from_codes(**part, device=device) for part in parts)
    stacked = {
        key: np.concatenate([part[key] for part in parts]) if np.ndim(value) == 2 else value
        for key, value in parts[0].items()
    }
    assert storage_of(joined)[1] == storage_of(from_codes(**stacked, device=device))[1]
    assert np.array_equal(joined.dequantize(), values_of(**stacked))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((np.float16, None, None), (BF16, None, None), (np.float32, None, None)),
        ((np.float32, None, None), (np.float16, np.uint8, None), (np.float32, np.uint8, None)),
        ((None, None, None), (BF16, np.float16, None), (BF16, np.float16, None)),
        ((BF16, np.uint8, None), (BF16, BF16, None), (BF16, BF16, None)),
        ((BF16, None, None), (BF16, None, np.float16), (BF16, np.uint8, np.float16)),
    ],
)
def test_unlike_tables_are_promoted_and_missing_ones_filled(device, first, second, expected):
    rng, names = np.random.default_rng(0), ("scales", "zeros", "offsets")
    parts = [
        random_codes(rng, 5, 256)
        | {n: t and rng.uniform(0, 15, (5, 2)).astype(t) for n, t in zip(names, types, strict=True)}
        for types in (first, second)
    ]
    joined = mg.concatenate([from_codes(**part, device=device) for part in parts])
    assert np.array_equal(joined.dequantize(), np.concatenate([values_of(**p) for p in parts]))
    tables = [joined.to_codes()[name] for name in names]
    assert tuple(None if table is None else table.dtype.type for table in tables) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_weights_that_cannot_be_joined_say_why(device):
    def weight(k=256, bits=4, name="g128"):
        return random_weight(rng, 4, k, bits, name, device)[0]

    rng = np.random.default_rng(0)
    for weights, message in [
        ([], "weights is empty"),
        ([weight(), weight(k=384)], r"weights\[1\] has K=384 but weights\[0\] has K=256"),
        ([weight(), weight(), weight(bits=8)], r"weights\[2\] has bits=8"),
        ([weight(), weight(name="channel")], "group_size=None but .* group_size=128"),
        ([weight(), weight(name="act_order")], "differ in group_index"),
        ([weight(name="act_order"), weight(name="act_order")], "differ in group_index"),
        *([([weight(), weight().to("cpu")], "device='cpu'")] if device != "cpu" else []),
    ]:
        with pytest.raises(ValueError, match=message):
            mg.concatenate(weights)
    with pytest.raises(TypeError, match=r"weights\[1\] is a ndarray"):
        mg.concatenate([weight(), np.ones((4, 256))])


@pytest.mark.parametrize("device", DEVICES)
def test_a_shard_keeps_only_the_groups_that_it_uses(device):
    arguments = random_codes(np.random.default_rng(0), 5, 512, name="g64_zeros")
    arguments["group_index"] = np.tile([0, 2, 3, 7, 1, 4, 5, 6], (64, 1)).T.ravel()
    shard = from_codes(**arguments, device=device).shard(0, 2, axis=1)
    assert same_bits(shard.to_codes()["scales"], arguments["scales"][:, [0, 2, 3, 7]])
    assert np.array_equal(shard.dequantize(), values_of(**arguments)[:, :256])


def packed_words(codes, order, bits):
    """Packs bit by bit, independently of the library."""
    if order == "awq":
        codes = codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    words = np.packbits(stream, axis=1, bitorder="little").view(np.int32)
    return words.T.copy() if order == "columns" else words


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("placement", ["dense", "padded", "transposed"])
@pytest.mark.parametrize(("order", "bits"), [("rows", 3), ("rows", 8), ("columns", 4), ("awq", 4)])
def test_packed_words_unpack_where_they_lie(device, placement, order, bits):
    codes = np.random.default_rng(0).integers(0, 1 << bits, (24, 96), np.uint8)
    words = Placed(packed_words(codes, order, bits), device, placement).array
    unpacked = PackedCodes(words, order, bits, codes.shape, bias=1).unpack()
    assert type(unpacked) is type(words)
    assert same_bits(unpacked, codes + 1)
    for shape in (32, 96), (24, 128):
        with pytest.raises(ValueError, match="do not hold"):
            PackedCodes(words, order, bits, shape).unpack()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("bits", [4, 8])
def test_expansion_rounds_each_value_once(device, name, bits):
    qw, w = random_weight(np.random.default_rng(0), 21, 1096, bits, name, device)
    for dtype in np.float16, BF16, np.float32:
        out = on_device(np.full(w.shape, np.nan, dtype), device)
        assert qw.dequantize(out=out) is out
        assert same_bits(to_numpy(out) + dtype(0), w.astype(dtype) + dtype(0))  # -0 becomes 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["g64_zeros", "act_order"])
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("k", [200, 203])
def test_any_rows_expand_into_any_strides(device, name, placement, k):
    qw, w = random_weight(np.random.default_rng(0), 37, k, 4, name, device)
    for rows in np.s_[:19, 19:, 5:11, 18:20, 25:34, -1:, 30:99]:
        out = Placed(np.zeros(w[rows].shape, np.float16), device, placement)
        qw.dequantize(rows=rows, out=out.array)
        assert np.array_equal(to_numpy(out.array), w[rows].astype(np.float16))
        assert out.surroundings_are_intact()
    assert qw.dequantize(rows=slice(4, 4)).shape == (0, k)


@pytest.mark.parametrize("device", DEVICES)
def test_act_order_rows_may_be_longer_than_shared_memory(device):
    qw, w = random_weight(np.random.default_rng(0), 3, 17001, 4, "act_order", device)
    assert np.array_equal(qw.dequantize(), w)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rows": 3}, ValueError, "rows=3: use a slice"),
        ({"rows": slice(0, 4, 2)}, ValueError, "consecutive rows"),
        ({"out": np.empty((4, 255), np.float16)}, ValueError, r"these rows need \(4, 256\)"),
        ({"out": np.empty((4, 256))}, TypeError, "out has type float64"),
        ({"out": np.broadcast_to(np.float16(0), (4, 256))}, ValueError, "out is read-only"),
    ],
)
def test_bad_expansions_are_named(options, error, message):
    with pytest.raises(error, match=message):
        random_weight(np.random.default_rng(0), 4, 256)[0].dequantize(**options)


@pytest.mark.gpu
@pytest.mark.emulated
@pytest.mark.parametrize("name", ["g32_bf16", "g64_zeros", "act_order_g32"])
def test_neither_codes_nor_tables_cross_to_the_host(monkeypatch, name):
    n, k = 2048, 128
    arguments = random_codes(np.random.default_rng(0), n, k, 4, name)
    words = on_device(packed_words(arguments.pop("codes"), "columns", 4), "cuda")
    arguments |= {key: on_device(a, "cuda") for key, a in arguments.items() if np.ndim(a)}
    out = on_device(np.empty((n, k), np.float16), "cuda")
    sizes, copy_bytes = [], native().copy_bytes
    monkeypatch.setattr(native(), "copy_bytes", lambda *a: (sizes.append(a[2]), copy_bytes(*a)))

    def moved(work):
        sizes.clear()
        work()
        return sum(sizes)

    def build():
        return from_codes(PackedCodes(words, "columns", 4, (n, k)).unpack(), **arguments)

    # Flags, and a few passes over the group index. One column of a table alone is 2048 bytes.
    qw, allowed = build(), 64 + 15 * k * FORMATS[name].shuffled
    assert moved(build) <= allowed
    assert moved(lambda: mg.concatenate([qw, qw])) <= allowed
    assert moved(lambda: qw.shard(1, 2, axis=0)) <= allowed
    assert moved(lambda: qw.shard(1, 2, axis=1)) <= allowed
    assert moved(lambda: qw.dequantize(out=out)) == 0
    assert moved(qw.to_codes) > n * k
