"""Every routing and every grouped tile, in the GPU's own terms."""

import re

import numpy as np
import pytest
from expert_layers import Layer, assert_close, gate, random_experts
from problems import gaussian, on_device
from random_weights import BF16

import mixgemm as mg
from mixgemm.arrays import native, to_numpy
from mixgemm.dispatch import expert_layer
from mixgemm.dispatch.expert_calls import check_moe_call
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertTiles
from mixgemm.gpu import call_cache
from mixgemm.gpu.expert_plans import layer_of
from mixgemm.gpu.experts import moe_layer, run_moe

pytestmark = [pytest.mark.gpu, pytest.mark.emulated]

# On the emulator each kernel takes seconds to compile, so a few stand for their families.
ON_THE_EMULATOR = r"decode:8x\d+x\d+/8x16|mma:16x|wgmma:64x\d+x128/64x(128|64)"
# Rows of each expert: none, one, each step of a wgmma tile, and more than any tile has.
LOADS = [0, 1, 17, 0, 35, 64, 7, 263]


def worth_running(by_tile):
    """The first and the last tile of each kernel."""
    emulated = "emulat" in native().device_properties(0)["name"].lower()
    tiles = [tile for tile in by_tile if not emulated or re.match(ON_THE_EMULATOR, str(tile))]
    first, last = ({by_tile[tile]: tile for tile in order} for order in (tiles[::-1], tiles))
    assert tiles
    return list(dict.fromkeys([*first.values(), *last.values()]))


@pytest.mark.parametrize("quantize_input", [None, "int8_block128"])
def test_every_sorted_tile(quantize_input):
    rng, n, k = np.random.default_rng(0), 176, 384
    experts, values = random_experts(rng, len(LOADS), n, k, "cuda", "g128")
    ends = np.cumsum(LOADS, dtype=np.int32)
    x = gaussian(rng, int(ends[-1]), k, dtype=BF16)
    bias = gaussian(rng, len(LOADS), n, dtype=np.float32)
    owners, exact = np.repeat(np.arange(len(LOADS)), LOADS), x.astype(np.float64)
    if quantize_input:
        xq = mg.quantize_activations(x, block_size=128)
        exact = to_numpy(xq.codes) * to_numpy(xq.scales).astype(np.float64).repeat(128, axis=1)
    sums = np.einsum("mnk,mk->mn", values[owners], exact) + bias[owners]
    layer, gpu = layer_of([experts], quantize_input or "bf16")
    for tile in worth_running(expert_chooser(layer, gpu).legal("sorted")[0]):
        for activation in (None, "swiglu_oai", "gelu"):
            options = {"activation": activation, "gated": bool(activation), "tile": tile}
            y = mg.grouped_linear(x, experts, ends, bias, quantize_input=quantize_input, **options)
            assert_close(y, gate(sums, activation) if activation else sums, BF16, roundings=2)


@pytest.mark.parametrize("quantize_input", [None, "int8_block128"])
@pytest.mark.parametrize(("routing", "tokens"), [("summing", 3), ("unsorted", 3), ("unsorted", 90)])
def test_every_tile_without_sorting(routing, tokens, quantize_input):
    layer = Layer("cuda", count=5, hidden=264, inner=136, name="g128")
    x, ids, weights = layer.inputs(tokens, top_k=3, dtype=BF16)
    ids[0], ids[1, 1], weights[1, 1] = 2, 5, np.nan
    options = {
        "gate_up_bias": gaussian(layer.rng, 5, 272, dtype=BF16),
        "down_bias": gaussian(layer.rng, 5, 264, dtype=np.float32),
        "residual": gaussian(layer.rng, tokens, 264, dtype=BF16),
    }
    expected = layer.expected(x, ids, weights, **options)
    stacks = layer.gate_up, layer.down
    call = check_moe_call(x, *stacks, ids, weights, quantize_input=quantize_input, **options)
    firsts, seconds = map(worth_running, expert_chooser(*moe_layer(call)).legal(routing))
    for tiles in {*((t, seconds[0]) for t in firsts), *((firsts[0], t) for t in seconds)}:
        y = run_moe(call, tiles=ExpertTiles(routing, tiles))
        assert_close(y, expected, BF16, roundings=8 if quantize_input else 3)


def test_many_tokens_go_in_passes_and_give_the_same_bits(monkeypatch):
    layer = Layer("cuda", name="g128", hidden=256, inner=256)
    inputs = layer.inputs(50, dtype=BF16)
    options = {"residual": gaussian(layer.rng, 50, 256, dtype=BF16), "batch_invariant": True}
    whole = layer.run(*inputs, **options)
    monkeypatch.setattr(expert_layer, "MAX_PASS_CHOICES", 32)
    call_cache.forget()
    try:
        assert layer.run(*inputs, **options).tobytes() == whole.tobytes()
    finally:
        call_cache.forget()
        expert_chooser.cache_clear()


@pytest.mark.parametrize("tokens", [1, 9, 300, 40000])
def test_scratch_is_within_its_stated_bound(tokens, monkeypatch):
    layer = Layer("cuda", name="g128", hidden=256, inner=256)
    sizes, native_plan = [], native().Moe

    def measured(*arguments):
        sizes.append(native_plan(*arguments).scratch_bytes)
        raise InterruptedError  # The launch is not needed.

    monkeypatch.setattr(native(), "Moe", measured)
    x, ids, weights = layer.inputs(tokens, dtype=BF16)
    with pytest.raises(InterruptedError):
        mg.moe(x, layer.gate_up, layer.down, ids, weights)
    assert 0 < sizes[0] <= min(2 * tokens, 65536) * (2 * (256 + 256) + 20) + 1024


def test_later_calls_skip_the_checks_at_any_number_of_tokens(monkeypatch):
    layer = Layer("cuda", name="g128", hidden=256, inner=256)
    for _ in range(2):
        layer.check(*layer.inputs(2, dtype=BF16))
    monkeypatch.setattr("mixgemm.ops.experts.check_moe_call", None)
    for tokens in (2, 1, 40):
        layer.check(*layer.inputs(tokens, dtype=BF16))


def test_a_remembered_call_still_refuses_an_out_that_overlaps_x():
    layer = Layer("cuda", name="g128", hidden=256, inner=256)
    x, ids, weights = (on_device(array, "cuda") for array in layer.inputs(2, dtype=BF16))
    for _ in range(3):
        out = on_device(np.zeros((2, 256), BF16), "cuda")
        mg.moe(x, layer.gate_up, layer.down, ids, weights, out=out)
    with pytest.raises(ValueError, match="out overlaps x"):
        mg.moe(x, layer.gate_up, layer.down, ids, weights, out=x)
