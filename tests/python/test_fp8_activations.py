"""FP8 activations, and quantized activations with weights that have no kernel for their codes."""

import copy
import pickle

import numpy as np
import pytest
from problems import (
    DEVICES,
    SMALL_GPU,
    Answer,
    Placed,
    gaussian,
    on_device,
    quantized,
    results_by_tile,
    same_bits,
)
from random_weights import (
    BF16,
    E4M3,
    E8M0,
    OTHER_FORMATS,
    float_code_values,
    random_codes,
    values_of,
)

import mixgemm as mg
from mixgemm.arrays import to_numpy
from mixgemm.dispatch import named_gpu
from mixgemm.dispatch.legal import runnable
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme

FP8 = ["fp8_row", "fp8_block128"]
on_each_device = pytest.mark.parametrize("device", DEVICES)
on_the_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=SMALL_GPU)])
either_scaling = pytest.mark.parametrize("mode", FP8)


def by_the_rule(x, mode):
    """Codes and scales, by a search among the 127 magnitudes. A tie goes to the even code."""
    x, magnitudes = x.astype(np.float32), float_code_values(np.arange(127), "e4m3")
    blocks = np.split(x, range(128, x.shape[-1], 128), -1) if "block" in mode else [x]
    scales = [abs(block).max(-1, keepdims=True) / np.float32(448) for block in blocks]
    quotients = np.concatenate([b / s for b, s in zip(blocks, scales, strict=True)], -1)
    midpoints = (magnitudes[1:] + magnitudes[:-1]) / 2
    down, up = (np.searchsorted(midpoints, abs(quotients), side) for side in ("left", "right"))
    codes = np.where(down % 2, up, down) + 128 * np.signbit(quotients)
    return codes.astype(np.uint8), np.concatenate(scales, -1)


def check_codes(x, mode, device, placement="dense"):
    xq = quantized(Placed(x, device, placement).array if x.size else on_device(x, device), mode)
    assert all(map(same_bits, (xq.codes, xq.scales), by_the_rule(x, mode)))
    return xq


def weight(rng, n, k, name, device):
    make = OTHER_FORMATS.get(name) or (lambda *sizes: random_codes(*sizes, name=name))
    arguments = make(rng, n, k)
    return mg.QuantizedWeight.from_codes(**arguments, device=device), values_of(**arguments)


@on_each_device
def test_known_codes(device):
    x = np.float16([896, -896, 2, 34, 38, 2**-8, 2**-9, -0.0, 0])
    xq = quantized(on_device(x, device), "fp8_row")
    assert (xq.code_type, to_numpy(xq.scales).tolist()) == ("e4m3", [2])
    assert to_numpy(xq.codes).tolist() == [0x7E, 0xFE, 0x38, 0x58, 0x5A, 1, 0, 0x80, 0]


@on_each_device
@either_scaling
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
def test_codes_follow_the_rule(device, mode, dtype):
    rng = np.random.default_rng(0)
    for shape in (1,), (2, 3, 256), (5, 1234), (0, 200):
        check_codes(gaussian(rng, *shape, dtype=dtype), mode, device)
    # Each row has its own range, down to subnormal scales, and values over the codes' whole range.
    low, high = (-4, 12) if dtype == np.float16 else (-130, 124)
    exponents = np.linspace(low, high, 24)[:, None] - rng.integers(0, 20, (24, 1024))
    x = (rng.standard_normal(exponents.shape) * 2.0**exponents).astype(dtype)
    for placement in "dense", "transposed":
        check_codes(x, mode, device, placement)


@on_each_device
@either_scaling
def test_copies_and_pickles_keep_the_codes(device, mode):
    xq = check_codes(gaussian(np.random.default_rng(0), 3, 200), mode, device)
    other = pickle.loads(pickle.dumps(xq)) if device == "cpu" else copy.copy(xq)
    assert (other.code_type, other.block_size) == ("e4m3", xq.block_size)
    assert same_bits(other.codes, xq.codes) and same_bits(other.scales, xq.scales)


@on_each_device
@pytest.mark.parametrize(
    ("name", "mode", "dtype"),
    [
        ("fp8", "fp8_row", BF16),
        ("fp8_block", "fp8_block128", BF16),
        ("g128", "fp8_block128", np.float16),
        ("g64_zeros", "fp8_row", np.float32),
        ("mxfp4", "fp8_block128", BF16),
        ("nvfp4", "fp8_row", np.float16),
        ("q4_k", "fp8_block128", np.float32),
        ("act_order", "fp8_row", np.float16),
        ("fp8", "int8_block128", BF16),
        ("mxfp4", "int8_row", np.float16),
    ],
)
def test_sums_match_the_rounded_activations(device, name, mode, dtype):
    rng, m, n, k = np.random.default_rng(0), 19, 80, 700
    qw, w = weight(rng, n, k, name, device)
    x = (gaussian(rng, m, k) * np.geomspace(30, 0.03, k)).astype(dtype)
    answer, placed = Answer(x, w, quantize_input=mode), on_device(x, device)
    y = mg.linear(placed, qw, quantize_input=mode)
    answer.check(y)
    for xq in quantized(placed, mode), quantized(x, mode):
        assert same_bits(mg.linear(xq, qw), y)
    assert Answer(x, w).relative_error(y) > 5e-3  # So x was really rounded.


@on_each_device
@either_scaling
@pytest.mark.parametrize("name", ["fp8", "nvfp4"])
def test_rows_of_any_size_stay_apart(device, mode, name):
    rng = np.random.default_rng(0)
    qw, w = weight(rng, 32, 384, name, device)
    x = (gaussian(rng, 6, 384) * np.float32([1e-20, 1e20, 0, 1, 1, 1])[:, None]).astype(BF16)
    x[3, :128], x[4, 200], x[5, 7] = 0, np.inf, np.nan
    y = to_numpy(mg.linear(on_device(x, device), qw, quantize_input=mode))
    Answer(x[:4], w, quantize_input=mode).check(y[:4])
    assert not np.isfinite(y[4:].astype(np.float32)).any()


@on_the_gpu
@pytest.mark.parametrize(
    ("code_type", "bits", "zeros"),
    [("int", 4, True), ("int", 4, False), ("e2m1", 4, False), ("e4m3", 8, False)],
)
def test_every_code_reaches_the_tensor_cores_exactly(device, code_type, bits, zeros):
    """Each token picks one column, so no sum is rounded. Each channel has another zero point."""
    n, k = 16, 256
    codes = (np.arange(k) + np.arange(n)[:, None]).astype(np.uint8) & (1 << bits) - 1
    codes[codes & 127 == 127] = 0  # E4M3's NaN
    arguments = {"codes": codes, "bits": bits, "code_type": code_type}
    if code_type == "e2m1":
        exponents = np.arange(n)[:, None] * 8 - 60 + np.arange(k // 32) * -7
        arguments |= {"scales": (2.0**exponents).astype(E8M0), "group_size": 32}
    else:
        arguments |= {"scales": np.ones((n, 2), np.float32), "group_size": 128}
    if zeros:
        arguments["zeros"] = np.arange(n, dtype=np.uint8)[:, None].repeat(2, axis=1)
    qw, x = mg.QuantizedWeight.from_codes(**arguments, device=device), 448 * np.eye(k, dtype=BF16)
    for tile in {
        tile.family: tile for tile in mg.tiles(x, qw, quantize_input="fp8_row")[::-1]
    }.values():
        y = mg.linear(x, qw, quantize_input="fp8_row", out_dtype="float32", tile=tile)
        np.testing.assert_array_equal(y, 448 * values_of(**arguments).T, str(tile))


@on_the_gpu
@pytest.mark.parametrize("far_group", [None, 0, 6, 11])
def test_mxfp4_stays_exact_whether_or_not_its_scales_fold(device, far_group):
    """Scales within 2^11 of the channel's largest fold into E4M3. In one channel, one does not."""
    n, k = 80, 384
    codes = (np.arange(k) + np.arange(n)[:, None]).astype(np.uint8) & 15
    exponents = np.arange(n)[:, None] - 40 - (np.arange(n)[:, None] + np.arange(k // 32)) % 12
    if far_group is not None:
        exponents[5, far_group] = exponents[5].max() - 15
    arguments = {"codes": codes, "bits": 4, "code_type": "e2m1", "group_size": 32}
    arguments["scales"] = (2.0**exponents).astype(E8M0)
    qw, x = mg.QuantizedWeight.from_codes(**arguments, device=device), 448 * np.eye(k, dtype=BF16)
    tiles = mg.tiles(x, qw, quantize_input="fp8_block128")
    tile = next(tile for tile in tiles if tile.warp[0] >= 64 and tile.split_k == 1)
    y = mg.linear(x, qw, quantize_input="fp8_block128", out_dtype="float32", tile=tile)
    np.testing.assert_array_equal(y, 448 * values_of(**arguments).T)


@on_the_gpu
def test_folding_keeps_batch_invariance(device):
    rng, options = np.random.default_rng(0), {"quantize_input": "fp8_row", "batch_invariant": True}
    qw, _ = weight(rng, 64, 512, "mxfp4", device)
    x = gaussian(rng, 200, 512, dtype=BF16)
    whole = mg.linear(x, qw, out_dtype="float32", **options)
    for m in 1, 20, 70:
        assert same_bits(mg.linear(x[:m], qw, out_dtype="float32", **options), whole[:m]), m


@on_the_gpu
@pytest.mark.parametrize("mode", [*FP8, "int8_row", "int8_block128"])
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("tokens", [8, 16])
def test_the_fused_quantizer_gives_the_same_bits(device, mode, dtype, tokens):
    rng = np.random.default_rng(0)
    qw, w = weight(rng, 40, 1000, "g128", device)
    x = gaussian(rng, 16, 1000, dtype=dtype)
    x[3], x[4, :128], x[5, 999], x[9] = 0, 0, 6e4, x[9] / 4096
    tile = f"decode:{tokens}x32x1024/{tokens}x16x128/s1/k1"  # a warp for each chunk
    if mode in FP8 and mg.plan(4096, 4096, 4096).tile.family == "mma":
        tile = None  # The codes are widened.
    options = {"tile": tile, "out_dtype": "float32"}
    y = mg.linear(on_device(x, device), qw, quantize_input=mode, **options)
    Answer(x, w, quantize_input=mode).check(y)
    x[1, 700], x[12, 3] = np.inf, np.nan
    for m in 2, 3, 13, 16:
        fused = to_numpy(mg.linear(on_device(x[:m], device), qw, quantize_input=mode, **options))
        apart = to_numpy(mg.linear(quantized(x[:m], mode), qw, **options))
        np.testing.assert_array_equal(fused, apart)
        assert np.isfinite(fused).all(axis=1).tolist() == [i not in (1, 12) for i in range(m)]


@pytest.mark.gpu
@either_scaling
@pytest.mark.parametrize("name", ["fp8", "fp8_block", "g128", "mxfp4"])
def test_the_error_of_long_sums(mode, name):
    rng = np.random.default_rng(0)
    qw, w = weight(rng, 256, 16384, name, "cuda")
    x = gaussian(rng, 200, 16384)
    answer = Answer(x, w, quantize_input=mode)
    for tile, y in results_by_tile(x, qw, quantize_input=mode).items():
        assert answer.relative_error(y) < 1e-3, tile


def test_the_cost_in_accuracy():
    x = gaussian(np.random.default_rng(0), 64, 4096, dtype=np.float32)
    xq = quantized(x, "fp8_row")
    error = xq.codes.view(E4M3).astype(np.float32) * xq.scales - x
    assert 2.5e-2 < np.linalg.norm(error) / np.linalg.norm(x) < 2.8e-2


@on_the_gpu
def test_act_order_needs_row_scales(device):
    qw, _ = weight(np.random.default_rng(0), 16, 256, "act_order", device)
    with pytest.raises(ValueError, match='quantize_input="fp8_row"'):
        mg.linear(np.ones((1, 256), np.float16), qw, quantize_input="fp8_block128")


def test_mistakes_are_named():
    x = np.ones((1, 128), np.float16)
    with pytest.raises(ValueError, match="code_type='fp8': use 'int' for int8, or 'e4m3'"):
        mg.quantize_activations(x, code_type="fp8")
    with pytest.raises(ValueError, match="x is already fp8_row"):
        mg.linear(quantized(x, "fp8_row"), mg.quantize(x, device="cpu"), quantize_input="int8_row")


@either_scaling
@pytest.mark.parametrize("gpu", ["A100", "H100"])
def test_every_gpu_has_a_plan(mode, gpu):
    for format in None, "fp8", "fp8_block", "mxfp4", "nvfp4":
        options = {"format": format, "quantize_input": mode, "gpu": gpu}
        few, many = (mg.plan(m, 4096, 4096, **options).tile.family for m in (1, 4096))
        assert (few, many) == ("decode", "wgmma" if gpu == "H100" else "mma")


@either_scaling
def test_hopper_multiplies_the_codes_themselves(mode):
    for format, widens in {"fp8": False, "fp8_block": False, "mxfp4": False, "nvfp4": True}.items():
        scheme = check_scheme(DEFAULT_BITS, DEFAULT_GROUP_SIZE, True, format)
        problem = quantized_problem(1, 4096, 4096, *scheme, quantize_input=mode)
        assert runnable(problem, named_gpu("H100")).input == ("fp16" if widens else mode)
        assert runnable(problem, named_gpu("A100")).input == "fp16"


@pytest.mark.parametrize("group_size", [32, 64])
def test_int8_activations_with_small_groups_have_the_fast_families(group_size):
    options = {"group_size": group_size, "quantize_input": "int8_row", "gpu": "H100"}
    few, many = (mg.plan(m, 14336, 4096, **options).tile.family for m in (8, 4096))
    assert (few, many) == ("decode", "wgmma")
