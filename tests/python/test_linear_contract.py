"""What `linear` promises about arrays, aliasing and bad input."""

import numpy as np
import pytest
from problems import DEVICES, PLACEMENTS, Answer, Placed, gaussian, on_device, same_bits, view_into
from random_weights import BF16, random_weight

import mixgemm as mg
from mixgemm.arrays import devices, to_numpy

on_each_device = pytest.mark.parametrize("device", DEVICES)
N, K = 24, 128


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def layer(rng, device):
    return random_weight(rng, N, K, device=device)


@on_each_device
@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (2, 1, 3), (2, 0, 3), (2,) * 9])
@pytest.mark.parametrize("placement", ["dense", "transposed"])
def test_leading_dimensions(rng, device, layer, leading, placement):
    qw, w = layer
    x, residual = gaussian(rng, *leading, K), gaussian(rng, *leading, N)
    placed = [Placed(a, device, placement).array for a in (x, residual)]
    Answer(x, w, residual=residual).check(mg.linear(placed[0], qw, residual=placed[1]))


@on_each_device
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
@pytest.mark.parametrize("out_dtype", [None, "float32", BF16, np.float64])
def test_result_types(rng, layer, dtype, out_dtype):
    qw, w = layer
    x, bias = gaussian(rng, 3, K, dtype=dtype), gaussian(rng, N, dtype=dtype)
    y = mg.linear(x, qw, bias, out_dtype=out_dtype)
    assert isinstance(y, np.ndarray) and y.dtype == (out_dtype or dtype)
    Answer(x, w, bias).check(y)


@on_each_device
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_operand_may_be_strided_and_out_may_be_the_residual(rng, device, layer, placement):
    qw, w = layer
    values = gaussian(rng, 5, K), gaussian(rng, N), gaussian(rng, 5, N)
    answer = Answer(values[0], w, values[1], residual=values[2])
    for _ in range(3):  # the later calls are remembered ones
        x, bias, both = (Placed(value, device, placement) for value in values)
        assert mg.linear(x.array, qw, bias.array, residual=both.array, out=both.array) is both.array
        answer.check(both.array)
        assert both.surroundings_are_intact()


@on_each_device
def test_broadcast_rows(rng, device, layer):
    qw, _ = layer
    rows = gaussian(rng, 1, K), gaussian(rng, 1, N)
    x, residual = (
        view_into(on_device(row, device), lambda r: np.broadcast_to(r, (5, r.size))) for row in rows
    )
    expected = mg.linear(rows[0].repeat(5, axis=0), qw, residual=rows[1].repeat(5, axis=0))
    assert same_bits(mg.linear(x, qw, residual=residual), expected)


@on_each_device
def test_aliasing_is_judged_on_every_call(rng, device, layer):
    qw, w = layer
    values = gaussian(rng, 9, K + 2 * N)
    buffer = on_device(values.copy(), device)

    def part(row, column, width):
        return view_into(buffer, lambda b: b[row : row + 4, column : column + width])

    x, residual = part(0, 0, K), part(0, K, N)
    answer = Answer(values[:4, :K], w, residual=values[:4, K : K + N])
    for apart in part(5, 0, N), part(5, 0, N), part(0, K + N, N), part(5, 8, N):
        answer.check(mg.linear(x, qw, residual=residual, out=apart))
    before = to_numpy(buffer).copy()
    with pytest.raises(ValueError, match="out overlaps x"):
        mg.linear(x, qw, residual=residual, out=part(3, 8, N))
    with pytest.raises(ValueError, match="out overlaps a part of residual"):
        mg.linear(x, qw, residual=residual, out=part(1, K, N))
    assert same_bits(buffer, before)


@on_each_device
def test_remembered_calls_follow_their_arguments(rng, device):
    """Weights of one format share a remembered call, which differently aligned rows may not."""
    for _ in range(3):
        qw, w = random_weight(rng, N, K, device=device)
        values, bias = gaussian(rng, 2, K + 8), gaussian(rng, N)
        buffer = on_device(values, device)
        for columns in slice(0, K), slice(1, K + 1), slice(8, K + 8):
            x = view_into(buffer, lambda b, columns=columns: b[:, columns])
            for activation in None, "silu":
                y = mg.linear(x, qw, on_device(bias, device), activation=activation)
                Answer(values[:, columns], w, bias, activation).check(y)


@on_each_device
@pytest.mark.parametrize("block_size", [None, 128])
def test_quantized_activations_give_the_bits_of_quantize_input(rng, device, block_size):
    qw, _ = random_weight(rng, N, 256, device=device)
    for _ in range(3):
        x = gaussian(rng, 2, 256, dtype=BF16)
        expected = mg.linear(x, qw, quantize_input="int8_block128" if block_size else "int8_row")
        for source in x, on_device(x, device):
            xq = mg.quantize_activations(source, block_size=block_size)
            assert same_bits(mg.linear(xq, qw), expected)


def halves(*shape):
    return np.zeros(shape, np.float16)


@on_each_device
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [[1.0] * K]}, TypeError, "x is a list"),
        ({"x": np.zeros((3, K), np.int32)}, TypeError, "x has type int32; use float16"),
        ({"x": halves(3, K + 1)}, ValueError, r"x has shape \(3, 129\).*\[..., 128\]"),
        ({"x": halves()}, ValueError, r"x has shape \(\)"),
        ({"qw": halves(N, K)}, TypeError, "qw is a ndarray"),
        ({"bias": halves(N + 1)}, ValueError, r"bias has shape \(25,\).*\(24,\)"),
        ({"bias": 1.0}, TypeError, "bias is a float"),
        ({"residual": halves(1, N)}, ValueError, r"residual has shape \(1, 24\).*\(3, 24\)"),
        ({"activation": "relu"}, ValueError, "activation='relu': use None, 'silu'"),
        ({"activation": ["silu"]}, ValueError, "activation="),
        ({"gated": "yes"}, TypeError, "gated='yes'"),
        ({"gated": True}, ValueError, r"out has shape \(3, 24\).*\(3, 12\)"),
        ({"quantize_input": "int4"}, ValueError, "quantize_input='int4': use None, 'int8_row'"),
        ({"out_dtype": np.int8}, TypeError, "out_dtype=.*int8"),
        ({"out_dtype": np.float32}, TypeError, "out has type float16 but the result is float32"),
        ({"out": np.broadcast_to(halves(N), (3, N))}, ValueError, "out is read-only"),
        ({"stream": "main"}, TypeError, "stream='main'"),
        ({"tile": "large"}, ValueError, "tile"),
    ],
)
def test_bad_input_is_named_and_leaves_out_untouched(rng, layer, change, error, message):
    qw, w = layer
    x, out = gaussian(rng, 3, K), np.ones((3, N), np.float16)
    with pytest.raises(error, match=message):
        mg.linear(**{"x": x, "qw": qw, "out": out} | change)
    assert (out == 1).all()
    Answer(x, w).check(mg.linear(x, qw, out=out))


def test_a_gate_needs_an_even_width(rng):
    with pytest.raises(ValueError, match="N = 5; it must be even"):
        mg.linear(halves(1, K), random_weight(rng, 5, K)[0], gated=True)


@pytest.mark.gpu
@pytest.mark.emulated
def test_mismatched_places_raise(rng):
    qw, _ = random_weight(rng, N, K, device="cuda")
    x = on_device(halves(1, K), "cuda")
    with pytest.raises(ValueError, match="x is on cuda:0 but qw is on cpu"):
        mg.linear(x, qw.to("cpu"))
    with pytest.raises(ValueError, match="bias is on cpu"):
        mg.linear(x, qw, halves(N))
    with pytest.raises(ValueError, match="device='cuda:99'"):
        qw.to("cuda:99")


@pytest.mark.gpu
@pytest.mark.emulated
def test_act_order_weights_need_row_scales(rng):
    qw, _ = random_weight(rng, N, 256, 4, "act_order", "cuda")
    with pytest.raises(ValueError, match='quantize_input="int8_row"'):
        mg.linear(halves(1, 256), qw, quantize_input="int8_block128")


@pytest.mark.gpu
@pytest.mark.emulated
def test_an_unlisted_tile_is_refused_naming_listed_ones(rng):
    qw, _ = random_weight(rng, N, K, device="cuda")
    x, unlisted = halves(1, K), mg.Tile(threadblock=(16, 96, 64), warp=(16, 24, 64))
    with pytest.raises(ValueError) as refusal:
        mg.linear(x, qw, tile=unlisted)
    assert any(str(tile) in str(refusal.value) for tile in mg.tiles(x, qw))


def test_the_cpu_backend_has_no_tiles(rng):
    assert mg.tiles(halves(1, K), random_weight(rng, N, K)[0]) == []


@pytest.mark.parametrize("has_gpu", [False, True])
def test_without_a_usable_gpu_auto_takes_the_cpu_and_cuda_says_why(monkeypatch, recwarn, has_gpu):
    monkeypatch.setattr(devices, "driver_problem", lambda: "the driver is too old")
    monkeypatch.setattr(devices, "_machine_has_gpu", lambda: has_gpu)
    assert mg.quantize(halves(N, K)).device == "cpu"
    assert ["the driver is too old" in str(w.message) for w in recwarn] == [True] * has_gpu
    with pytest.raises(RuntimeError, match="device='cuda': the driver is too old"):
        mg.quantize(halves(N, K), device="cuda")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_cpu_tensors_stay_tensors_on_the_cpu(dtype):
    torch = pytest.importorskip("torch")
    generator, dtype = torch.Generator().manual_seed(0), getattr(torch, dtype)
    w, x = (torch.randn(K, rows, generator=generator).to(dtype).T for rows in (N, 3))
    qw = mg.quantize(torch.nn.Parameter(w))
    y = mg.linear(x.requires_grad_(), qw)
    assert (qw.device, type(y), y.dtype) == ("cpu", torch.Tensor, dtype)
    Answer(to_numpy(x), qw.dequantize()).check(y)
    out = torch.empty(N, 3, dtype=dtype).T
    assert mg.linear(x, qw, out=out) is out and torch.equal(out, y)
    with pytest.raises(TypeError, match=r"x: it is a .* tensor on meta"):
        mg.linear(x.to("meta"), qw)
