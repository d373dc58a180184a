import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import INPUTS

import mixgemm as mg
from mixgemm.arrays import native
from mixgemm.catalog.kernels import all_kernels
from mixgemm.dispatch import choose_tile, cost, gpus, legal_tiles, named_gpu, parse_tile
from mixgemm.dispatch.gpus import KNOWN_GPUS
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.dispatch.resources import shared_bytes, slices
from mixgemm.dispatch.tile_arrays import cost_row, tile_arrays
from mixgemm.ops.linear import problem_of

GPU_NAMES = [gpu.name for gpu in KNOWN_GPUS]
QWEN_LAYERS = [(2048, 1536), (1536, 1536), (17920, 1536), (1536, 8960)]
NAMED_TILES = [mg.Tile((16, 128, 64), (16, 32, 64)), mg.Tile((8, 128, 64), (8, 64, 64))]


@st.composite
def problems(draw):
    sizes = [draw(st.integers(1, 1 << draw(st.integers(1, 18)))) for _ in "mnk"]
    bits = draw(st.sampled_from([4, 8]))
    group_size = draw(st.sampled_from([None, 16, 48, 64, 128, 384]))
    problem = quantized_problem(*sizes, bits, group_size, draw(st.booleans()))
    if problem.format.endswith("affine"):  # up to three planes of float32
        problem = problem._replace(record_bytes=draw(st.sampled_from([32, 48, 128, 192])))
    input = draw(st.sampled_from(INPUTS)) or "fp16"
    return problem._replace(input=input, batch_invariant=draw(st.booleans()))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(problems(), st.sampled_from(KNOWN_GPUS))
def test_the_choice_is_listed_and_fits_the_gpu(problem, gpu):
    tile = choose_tile(problem, gpu)
    assert tile in legal_tiles(problem, gpu)
    assert shared_bytes(tile, problem, gpu) <= gpu.shared_bytes_per_block
    assert tile.split_k <= problem.chunks
    assert tile.family != "wgmma" or gpu.arch == 90
    assert tile.family != "dp4a" or problem.quantized_input
    assert parse_tile(str(tile)) == tile


@pytest.mark.parametrize("gpu", GPU_NAMES)
@pytest.mark.parametrize(("bits", "group_size"), [(4, 128), (8, None), (4, 32), (8, 128)])
@pytest.mark.parametrize(("n", "k"), QWEN_LAYERS)
def test_one_token_fills_two_thirds_of_the_gpu(n, k, bits, group_size, gpu):
    plan = mg.plan(m=1, n=n, k=k, bits=bits, group_size=group_size, gpu=gpu)
    _, channels, _ = plan.tile.threadblock
    assert plan.blocks == -(-n // channels) * plan.tile.split_k
    assert plan.sm_utilization == min(1, plan.blocks / named_gpu(gpu).sms) >= 2 / 3
    assert str(plan.tile) in str(plan)


@pytest.mark.parametrize("gpu", GPU_NAMES)
def test_the_family_follows_the_number_of_tokens(gpu):
    def family(m):
        return mg.plan(m=m, n=4096, k=4096, gpu=gpu).tile.family

    assert family(1) == "decode"
    assert family(4096) == ("wgmma" if gpu.startswith("H") else "mma")


@pytest.mark.parametrize("quantize_input", ["int8_row", "fp8_row"])
@pytest.mark.parametrize(("n", "k"), [*QWEN_LAYERS, (28672, 4096), (4096, 14336)])
def test_a_choice_is_neither_too_wide_nor_too_shallow(n, k, quantize_input):
    def choice(m):
        return mg.plan(m=m, n=n, k=k, quantize_input=quantize_input, gpu="H100").tile

    assert choice(1).warp[0] <= 8
    assert choice(256).warp[0] in (*range(129), 256)
    assert choice(256).stages > 3


@pytest.mark.parametrize("gpu", KNOWN_GPUS, ids=GPU_NAMES)
@pytest.mark.parametrize("group_size", [None, 32, 128])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_named_tiles_run_any_weight(bits, group_size, gpu):
    for m, k in (1, 16), (5000, 8192):
        problem = quantized_problem(m, 100, k, bits, group_size, symmetric=False)
        assert [choose_tile(problem, gpu, str(tile)) for tile in NAMED_TILES] == NAMED_TILES


def test_an_unlisted_tile_is_refused_with_the_nearest():
    problem = quantized_problem(1, 2048, 1536, 4, 128)
    with pytest.raises(ValueError, match=f"nearest that can are {NAMED_TILES[0]}"):
        choose_tile(problem, named_gpu("A100"), mg.Tile(stages=5))


@pytest.mark.parametrize("gpu", KNOWN_GPUS, ids=GPU_NAMES)
def test_batch_invariant_tiles_add_in_one_order(gpu):
    layer = quantized_problem(1, 1536, 8960, 4, 128)._replace(batch_invariant=True)
    tiles = [choose_tile(layer._replace(m=m), gpu) for m in (1, 16, 257, 9000)]
    assert len({(tile.family, slices(tile), tile.split_k) for tile in tiles}) == 1


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: mg.Tile((16, 128)), ValueError, "threadblock"),
        (lambda: mg.Tile(split_k=0), ValueError, "split_k"),
        (lambda: mg.Tile(stages=2.5), TypeError, "stages"),
        (lambda: mg.Tile(family="simt"), ValueError, "decode, mma"),
        (lambda: parse_tile("16x128x64"), ValueError, "as in 'mma:"),
        (lambda: mg.plan(m=1, n=0, k=64), ValueError, "n is 0"),
        (lambda: mg.plan(m=1, n=64, k=64, bits=7), ValueError, "6 or 8"),
        (lambda: mg.plan(m=1, n=64, k=64, group_size=24), ValueError, "multiple of 16"),
        (lambda: mg.plan(m=1, n=64, k=64, gpu="V100"), ValueError, "A100, L4"),
    ],
)
def test_bad_arguments_are_named(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_every_tile_has_fitted_weights():
    listed = set(map(cost_row, all_kernels().values()))
    assert listed == set(cost.fitted_weights())


@pytest.mark.gpu
@pytest.mark.emulated
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("group_size", [None, 16, 32, 64, 96, 128, 256])
def test_plan_describes_the_weight_that_quantize_makes(group_size, symmetric):
    """plan works the format out for itself, since it must run without the native module."""
    w = np.random.default_rng(0).standard_normal((32, 768)).astype(np.float16)
    weight = mg.quantize(w, group_size=group_size, symmetric=symmetric, device="cuda")
    problem, _ = problem_of(w[:1], weight)
    assert problem == quantized_problem(1, 32, 768, 4, group_size, symmetric, dtype="float16")


@pytest.mark.parametrize("gpu", ["H100", "L4"])
def test_the_table_of_choices_is_as_good_as_asking_the_model_each_time(gpu):
    gpu, layer = named_gpu(gpu), quantized_problem(0, 3072, 5120, 4, 128)
    arrays = tile_arrays(layer, gpu)
    for m in 17, 100, 255, 257, 999, 5001, 16000:
        times = cost.estimate(layer, gpu, arrays, m).microseconds
        chosen = list(arrays.tiles).index(choose_tile(layer._replace(m=m), gpu))
        assert times[chosen] <= 1.03 * times[~arrays.streaming].min()


@pytest.mark.gpu
@pytest.mark.emulated
def test_a_gpu_that_reports_no_memory_clock_gets_tiles(monkeypatch):
    reported = native().device_properties(0) | {"memory_bytes_per_second": 0.0}
    monkeypatch.setattr(native(), "device_properties", lambda device: reported)
    gpu = gpus._describe_gpu.__wrapped__(0, 0)
    assert choose_tile(quantized_problem(1, 4096, 4096, 4, 128), gpu).family == "decode"
