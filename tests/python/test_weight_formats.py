"""Odd widths, float codes and two-level scales: their values, sizes, cuts and joins."""

import pickle

import numpy as np
import pytest
from problems import DEVICES, Placed, same_bits
from random_weights import E4M3, E8M0, OTHER_FORMATS, random_codes, random_float_codes, values_of

import mixgemm as mg
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import storage_of

from_codes = mg.QuantizedWeight.from_codes
every_format = pytest.mark.parametrize("name", OTHER_FORMATS)
pytestmark = pytest.mark.parametrize("device", DEVICES)


def arguments_of(name, n, k, seed=0):
    return OTHER_FORMATS[name](np.random.default_rng(seed), n, k)


def assert_holds(qw, arguments):
    returned = qw.to_codes()
    for name in returned.keys() | arguments.keys():
        value, expected = returned.get(name), arguments.get(name)
        assert same_bits(value, expected) if np.ndim(expected) else value == expected, name
    with np.errstate(over="ignore"):
        assert np.array_equal(qw.dequantize(), values_of(**arguments))


@every_format
@pytest.mark.parametrize(("n", "k"), [(1, 290), (19, 517), (144, 384)])
def test_unpacking_returns_what_was_packed(device, name, n, k):
    arguments = arguments_of(name, n, k)
    qw = from_codes(**arguments, device=device)
    assert (qw.bits, qw.code_type) == (arguments["bits"], arguments.get("code_type", "int"))
    assert_holds(qw, arguments)
    assert np.array_equal(qw.dequantize(rows=slice(n // 3, n)), values_of(**arguments)[n // 3 :])
    layout = storage_of(qw)[1]
    assert parse_layout(str(layout)) == layout == storage_of(pickle.loads(pickle.dumps(qw)))[1]


@every_format
def test_arguments_may_be_strided_and_on_the_device(device, name):
    arguments = arguments_of(name, 5, 300)
    strided = {
        key: Placed(value, device, "transposed").array if np.ndim(value) == 2 else value
        for key, value in arguments.items()
    }
    assert_holds(from_codes(**strided, device=device), arguments)


@pytest.mark.parametrize("code_type", ["e2m1", "e4m3"])
@pytest.mark.parametrize(("scale_type", "group_size"), [(E8M0, 32), (E4M3, 16), (E8M0, None)])
def test_every_code_is_exact_under_every_byte_scale(device, code_type, scale_type, group_size):
    arguments = random_float_codes(np.random.default_rng(0), 256, 256, code_type, group_size, None)
    codes = (np.arange(256) % (1 << arguments["bits"])).astype(np.uint8)
    arguments["codes"][...] = np.where(codes & 127 == 127, 0, codes)
    scales = np.arange(256, dtype=np.uint8).view(scale_type)
    scales[np.isnan(scales)] = 1
    arguments["scales"] = scales[:, None].repeat(256 // (group_size or 256), axis=1)
    assert_holds(from_codes(**arguments, device=device), arguments)


@pytest.mark.parametrize("scale_type", [E8M0, E4M3])
def test_integers_take_byte_scales_too(device, scale_type):
    arguments = random_codes(np.random.default_rng(0), 5, 256, 4, "g64_zeros")
    arguments["scales"] = np.arange(20, dtype=np.uint8).reshape(5, 4).view(scale_type)
    assert_holds(from_codes(**arguments, device=device), arguments)


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q6_k"])
def test_super_scales_may_be_subnormal_or_huge(device, name):
    arguments = arguments_of(name, 4, 512)
    arguments["super_scales"][:, 0] = [2.0**-24, -(2.0**-20), 65504, 0]
    assert_holds(from_codes(**arguments, device=device), arguments)


@every_format
def test_a_weight_is_held_at_its_own_size(device, name):
    n, k = 256, 2048
    arguments = arguments_of(name, n, k)
    size = sum(value.nbytes for value in arguments.values() if np.ndim(value))
    size -= n * k * (8 - arguments["bits"]) / 8
    if name == "fp8_block":
        size -= arguments["scales"].nbytes * 127 / 128
    gguf_block_bytes = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210}
    size = n * k / 256 * gguf_block_bytes[name] if name in gguf_block_bytes else size
    assert size <= from_codes(**arguments, device=device).nbytes <= 1.03 * size


@every_format
@pytest.mark.parametrize(("axis", "world_size"), [(0, 3), (1, 2), (1, 3), (1, 5)])
def test_shards_are_the_slices_of_array_split(device, name, axis, world_size):
    arguments = arguments_of(name, 10, 768)
    qw = from_codes(**arguments, device=device)
    for rank, expected in enumerate(np.array_split(values_of(**arguments), world_size, axis)):
        shard = qw.shard(rank, world_size, axis=axis)
        assert np.array_equal(shard.dequantize(), expected)
        if world_size == 3:  # These cuts leave super-blocks whole.
            assert shard.to_codes().keys() == qw.to_codes().keys()


@pytest.mark.parametrize("name", [name for name in OTHER_FORMATS if "act_order" not in name])
def test_joining_keeps_each_weights_values_and_format(device, name):
    parts = [arguments_of(name, n, 300, seed=n) for n in (17, 1, 6)]
    if "global_scale" in parts[0]:
        parts[1]["global_scale"] = 3.0
    joined = mg.concatenate(from_codes(**part, device=device) for part in parts)
    expected = np.concatenate([values_of(**part) for part in parts])
    assert np.array_equal(joined.dequantize(), expected)
    assert np.array_equal(from_codes(**joined.to_codes(), device=device).dequantize(), expected)
    assert joined.to_codes().keys() >= parts[0].keys()


def test_unlike_scales_are_joined_and_unlike_codes_are_not(device):
    rng = np.random.default_rng(0)
    for parts in (
        [arguments_of("q4_k", 3, 512), random_codes(rng, 4, 512, 4, "g32_bf16")],
        [random_float_codes(rng, 3, 64, "e2m1", 32, dtype) for dtype in (E8M0, E4M3, None)],
        [random_float_codes(rng, 3, 64, "e2m1", 32, dtype) for dtype in (E8M0, None)],
    ):
        joined = mg.concatenate(from_codes(**part, device=device) for part in parts)
        assert np.array_equal(joined.dequantize(), np.concatenate([values_of(**p) for p in parts]))
    integers = from_codes(**random_codes(rng, 4, 64, 4, "g32_bf16"), device=device)
    with pytest.raises(ValueError, match=r"weights\[1\] has code_type='int'"):
        mg.concatenate([joined, integers])


@pytest.mark.parametrize("name", ["nvfp4", "fp8_block", "q3_k", "q4_k"])
def test_experts_of_one_code_type_stack_whatever_their_scales(device, name):
    rng = np.random.default_rng(0)
    parts = [arguments_of(name, 32, 512, seed) for seed in range(2)]
    parts.append(
        {
            "nvfp4": parts[0] | {"global_scale": rng.random(32, np.float32)},
            "fp8_block": random_float_codes(rng, 32, 512, "e4m3", 128, np.float32),
            "q3_k": random_codes(rng, 32, 512, 3, "g16_fp32"),
            "q4_k": random_codes(rng, 32, 512, 4, "g32_offsets"),
        }[name]
    )
    weights = [from_codes(**part, device=device) for part in parts]
    assert mg.QuantizedExperts.stack(weights[:2])[1].nbytes == weights[1].nbytes
    for order in [0, 1, 2], [2, 0, 1]:
        experts = mg.QuantizedExperts.stack([weights[e] for e in order])
        for position, e in enumerate(order):
            assert np.array_equal(experts[position].dequantize(), values_of(**parts[e]))


@pytest.mark.parametrize("bits", range(2, 7))
def test_two_level_values_are_the_gguf_packages(device, bits):
    """The codes and sub-scales come from the package too, by setting each block's other fields."""
    gguf = pytest.importorskip("gguf")
    kind, rng = gguf.GGMLQuantizationType[f"Q{bits}_K"], np.random.default_rng(0)
    blocks = rng.integers(0, 256, (6, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    arguments = arguments_of(f"q{bits}_k", 3, 512)
    supers = {2: np.s_[80:84], 3: np.s_[108:110], 6: np.s_[208:210]}.get(bits, np.s_[0:4])
    sub_scales = {2: np.s_[0:16], 3: np.s_[96:108], 6: np.s_[192:208]}.get(bits, np.s_[4:16])
    code_bytes = np.ones(blocks.shape[1], bool)
    code_bytes[supers] = code_bytes[sub_scales] = False

    def decode(d, dmin, codes=None, scales=None):
        changed = blocks.copy()
        pair = np.stack([np.broadcast_to(np.float16(x), (3, 2)).ravel() for x in (d, dmin)], 1)
        changed[:, supers] = pair.view(np.uint8)[:, : supers.stop - supers.start]
        if codes is not None:
            changed[:, code_bytes] = codes
        if scales is not None:
            changed[:, sub_scales] = scales
        return gguf.dequantize(changed.reshape(3, -1), kind)

    step, zero = arguments["group_size"], 0 if "offsets" in arguments else 1 << bits - 1
    top = (1 << bits) - 1 - zero
    arguments["scales"][...] = decode(1, 0, codes=255)[:, ::step] / top
    levels = decode(1, 0, scales=255) / decode(1, 0, codes=255, scales=255) * top
    arguments["codes"][...] = levels + zero
    if "offsets" in arguments:
        arguments["offsets"][...] = decode(0, -1)[:, ::step]
    expected = decode(arguments["super_scales"], -arguments.get("super_offsets", 0))
    assert same_bits(from_codes(**arguments, device=device).dequantize(), expected)


def filled(columns, value, dtype):
    return np.full((4, columns), value, dtype)


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("int3_g128", {"codes": filled(256, 8, "u1")}, ValueError, "codes holds 8.*0 to 7"),
        ("int3_g128", {"global_scale": 2}, ValueError, "global_scale is for float codes"),
        ("int3_g128", {"code_type": "e5m2"}, ValueError, "code_type='e5m2': use"),
        ("int3_g128", {"code_type": "e2m1"}, ValueError, "bits=3: code_type='e2m1' needs bits=4"),
        ("fp8", {"codes": filled(256, 127, "u1")}, ValueError, "codes holds.*NaN"),
        ("fp8", {"codes": filled(256, 255, "u1")}, ValueError, "codes holds.*NaN"),
        ("fp8", {"zeros": filled(1, 0, "u1")}, ValueError, "zeros does not go with code_type"),
        ("fp8", {"global_scale": np.nan}, ValueError, "global_scale holds nan"),
        ("fp8", {"global_scale": 1e300}, ValueError, "global_scale holds inf"),
        ("fp8", {"global_scale": np.ones(3)}, ValueError, r"global_scale has shape \(3,\)"),
        ("fp8", {"global_scale": "1"}, TypeError, "global_scale is a str"),
        ("fp8_block", {"scales": filled(2, np.nan, "f4")}, ValueError, "scales holds nan"),
        ("mxfp4", {"codes": filled(256, 16, "u1")}, ValueError, "codes holds 16"),
        ("mxfp4", {"scales": filled(8, np.nan, E8M0)}, ValueError, "scales holds nan"),
        ("mxfp4", {"scales": filled(8, 127, "u1")}, TypeError, "scales has type uint8"),
        ("nvfp4", {"scales": filled(16, np.nan, E4M3)}, ValueError, "scales holds nan"),
        ("q2_k", {"offsets": filled(16, 16, "u1")}, ValueError, "offsets holds 16.*0 to 15"),
        ("q3_k", {"scales": filled(16, -33, "i1")}, ValueError, "scales holds -33.*-32 to 31"),
        ("q3_k", {"scales": filled(16, 32, "i1")}, ValueError, "scales holds 32"),
        ("q3_k", {"offsets": filled(16, 0, "u1")}, ValueError, "offsets does not go with"),
        ("q4_k", {"scales": filled(8, 64, "u1")}, ValueError, "scales holds 64.*0 to 63"),
        ("q4_k", {"scales": filled(8, 1, "f2")}, TypeError, "scales has type float16"),
        ("q4_k", {"super_offsets": None}, ValueError, "super_offsets is None"),
        ("q4_k", {"super_scales": filled(1, np.inf, "f2")}, ValueError, "super_scales holds inf"),
        ("q4_k", {"super_scales": filled(2, 1, "f2")}, ValueError, r"super_scales has shape"),
        ("q4_k", {"group_size": 16}, ValueError, "group_size=16: two-level.* need 32"),
        ("q6_k", {"scales": filled(16, 256, "i4")}, ValueError, "scales holds 256"),
        ("q6_k", {"bits": 8}, ValueError, "bits=8: super_scales go with 2 to 6 bits"),
    ],
)
def test_bad_arguments_are_named(device, name, change, error, message):
    with pytest.raises(error, match=message):
        from_codes(**arguments_of(name, 4, 256) | change, device=device)
