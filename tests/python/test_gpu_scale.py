"""Cases that only a real GPU can run: every tile, huge arrays and long repetition."""

import itertools
import operator

import numpy as np
import pytest
from problems import (
    INPUTS,
    Answer,
    gaussian,
    on_device,
    results_by_tile,
    same_bits,
    sample_tiles,
    view_into,
)
from random_weights import BF16, ONE_OF_EACH_MODE, random_codes, random_weight, values_of

import mixgemm as mg
from mixgemm.arrays import to_numpy

pytestmark = pytest.mark.gpu


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.cuda.empty_cache()


def check_tiles(tiles, x, qw, w, **options):
    """Each tile fills its own part of one array, so that the GPU is waited for only once."""
    answer = Answer(x, w, **options)
    outs = on_device(np.full((len(tiles), *answer.values.shape), np.nan, np.float32), "cuda")
    arguments = {"x": x, **options}
    arguments |= {name: on_device(a, "cuda") for name, a in arguments.items() if np.ndim(a)}
    for index, tile in enumerate(tiles):
        out = view_into(outs, operator.itemgetter(index))
        mg.linear(qw=qw, **arguments, tile=tile, out=out, out_dtype=np.float32)
    answer.check(dict(zip(tiles, to_numpy(outs), strict=True)))


@pytest.mark.parametrize("name", ONE_OF_EACH_MODE)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("dtype", "quantize_input"),
    [(np.float16, None), (BF16, None), (np.float16, "int8_row"), (BF16, "int8_block128")],
)
class TestEveryKernel:
    def test_the_identity_gives_the_weights(self, rng, name, bits, dtype, quantize_input):
        n, k = 36, 144
        qw, w = random_weight(rng, n, k, bits, name, "cuda")
        x, bias, residual = np.eye(k).astype(dtype), gaussian(rng, n), gaussian(rng, k, n)
        tiles = mg.tiles(x, qw, quantize_input=quantize_input)
        for epilogue in [
            {},
            {"bias": bias, "activation": "gelu"},
            {"activation": "gelu_tanh", "residual": residual},
            {"bias": bias, "activation": "silu", "gated": True, "residual": residual[:, ::2]},
        ]:
            check_tiles(tiles, x, qw, w, quantize_input=quantize_input, **epilogue)

    def test_a_layer_deep_enough_for_every_tile(self, rng, name, bits, dtype, quantize_input):
        n, k = 150, 16400
        qw, w = random_weight(rng, n, k, bits, name, "cuda")
        x = gaussian(rng, 19, k, dtype=dtype)
        tiles = mg.tiles(x, qw, quantize_input=quantize_input)
        check_tiles(tiles, x, qw, w, quantize_input=quantize_input)


@pytest.mark.parametrize("name", ["channel", "g128"])
@pytest.mark.parametrize("n", [8192, 4000])
def test_shard_shapes(rng, name, n):
    arguments = random_codes(rng, n, 7392, 8, name)
    qw = mg.QuantizedWeight.from_codes(**arguments, device="cuda")
    channels = np.r_[0:40, n // 2 - 40 : n // 2 + 40, n - 40 : n]
    w = values_of(**arguments | {key: arguments[key][channels] for key in ("codes", "scales")})
    for m, quantize_input in itertools.product([1, 16, 200], INPUTS[:2]):
        x = gaussian(rng, m, 7392)
        results = results_by_tile(x, qw, quantize_input=quantize_input)
        answer = Answer(x, w, quantize_input=quantize_input)
        answer.check({tile: y[:, channels] for tile, y in results.items()})


@pytest.mark.parametrize(
    ("m", "n", "k", "bits"),
    [(75000, 28672, 128, 4), (3, 65600, 32768, 8), (65600, 64, 32768, 4)],
    ids=["out", "weight", "x"],
)
@pytest.mark.parametrize("quantize_input", INPUTS[:2])
def test_offsets_beyond_32_bits(torch, m, n, k, bits, quantize_input):
    torch.manual_seed(0)
    codes = torch.randint(0, 1 << bits, (n, k), dtype=torch.uint8, device="cuda")
    scales = (torch.rand(n, k // 128, device="cuda") + 0.5).mul(2.0**-8).half()
    qw = mg.QuantizedWeight.from_codes(codes, scales, bits=bits, group_size=128)
    w = values_of(codes[-32:].cpu().numpy(), scales[-32:].cpu().numpy(), bits, 128)
    del codes
    x = torch.randn(m, k, dtype=torch.float16, device="cuda")
    answer = Answer(x[-20:].cpu().numpy(), w, quantize_input=quantize_input)
    out = torch.empty(m, n, dtype=torch.float16, device="cuda")
    for tile in sample_tiles(x, qw, quantize_input=quantize_input):
        if tile is None or tile.split_k == 1 or m * n < 2**24:  # or partial sums fill the GPU
            out[-20:] = torch.nan
            mg.linear(x, qw, quantize_input=quantize_input, tile=tile, out=out)
            answer.check({tile: out[-20:, -32:]})


def test_quantizing_a_large_weight_where_it_lies(torch):
    torch.manual_seed(0)
    w = torch.randn(8192, 28672, dtype=torch.bfloat16, device="cuda")
    whole, last_rows = mg.quantize(w).to_codes(), mg.quantize(w[-8:].cpu()).to_codes()
    assert all(same_bits(whole[name][-8:], last_rows[name]) for name in ("codes", "scales"))


@pytest.mark.parametrize("quantize_input", INPUTS[:2])
def test_the_same_call_gives_the_same_bits(rng, torch, quantize_input):
    qw, _ = random_weight(rng, 512, 8192, device="cuda")
    x = torch.randn(4, 8192, dtype=torch.bfloat16, device="cuda")
    for tile in sample_tiles(x, qw, quantize_input=quantize_input):
        options = {"tile": tile, "quantize_input": quantize_input, "out_dtype": torch.float32}
        runs = torch.stack([mg.linear(x, qw, **options) for _ in range(200)])
        assert (runs == runs[0]).all(), tile


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("name", [*ONE_OF_EACH_MODE, "g256_bf16"])
def test_every_kernel_on_a_busy_gpu(torch, rng, name, bits, dtype):
    """Some races show only while many warps share each SM's tensor cores."""
    qw, w = random_weight(rng, 8192, 1024, bits, name, "cuda")
    x = torch.randn(256, 1024, device="cuda").to(getattr(torch, dtype))
    expected = x.double() @ torch.from_numpy(w).cuda().double().T
    # The unsplit tile with the most warps, of each kernel.
    tiles = sorted(mg.tiles(x, qw), key=lambda tile: (-tile.split_k, np.prod(tile.threadblock)))
    for tile in {(tile.family, tile.warp): tile for tile in tiles}.values():
        first, *others = (mg.linear(x, qw, tile=tile) for _ in range(4))
        error = (first - expected).norm() / expected.norm()
        assert error < (5e-4 if dtype == "float16" else 3e-3), tile
        assert all(torch.equal(first, other) for other in others), tile


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("name", ONE_OF_EACH_MODE)
def test_a_gate_gives_the_same_bits_through_a_bulk_store(rng, name, dtype):
    """Aligned 16-bit output may leave a kernel by another way than float32 output does."""
    qw, w = random_weight(rng, 432, 256, 4, name, "cuda")
    x, bias = gaussian(rng, 301, 256, dtype=dtype), gaussian(rng, 432, dtype=dtype)
    options = {"bias": bias, "activation": "silu", "gated": True}
    answer = Answer(x, w, **options)
    for tile in mg.tiles(x, qw, **options):
        if tile.threadblock[0] >= 64 and tile.split_k == 1:
            y = mg.linear(x, qw, **options, tile=tile)
            wide = mg.linear(x, qw, **options, tile=tile, out_dtype=np.float32)
            assert answer.fault(y) is None, tile
            assert same_bits(y, wide.astype(dtype)), tile
