"""CuPy and PyTorch arrays on the GPU: kinds, streams, graphs and memory."""

import copy
import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from frameworks import KINDS, capture_and_replay
from problems import Answer, gaussian, same_bits
from random_weights import BF16, random_codes, random_weight

import mixgemm as mg

pytestmark = pytest.mark.gpu
N, K = 256, 512


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=KINDS)
def kind(request):
    pytest.importorskip(request.param)
    return KINDS[request.param]()


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
def test_the_result_has_the_kind_type_and_place_of_x(rng, kind, dtype):
    w, x, bias = (gaussian(rng, *shape, dtype=dtype) for shape in [(N, K), (2, 3, K), (N,)])
    qw, on_gpu = mg.quantize(kind.array(w)), kind.array(x)
    assert qw.device == "cuda:0"
    assert np.array_equal(qw.dequantize(), mg.quantize(w, device="cpu").dequantize())
    for _ in range(3):  # the later calls are remembered ones
        y = mg.linear(on_gpu, qw, kind.array(bias))
        assert (type(y), y.dtype, y.device) == (type(on_gpu), on_gpu.dtype, on_gpu.device)
        Answer(x, qw.dequantize(), bias).check(y)
    assert mg.linear(on_gpu[:0], qw).shape == (0, 3, N)


def test_views_give_the_bits_of_a_contiguous_copy(rng, kind):
    values = gaussian(rng, 2 * K, 2 * K)
    t, qw = kind.array(values), random_weight(rng, N, K, device="cuda")[0]
    for view in [
        lambda t: t[:9, ::2],
        lambda t: t[:K, :9].T,
        lambda t: t[:9, 1 : K + 1],
        lambda t: t[:9, 8 : K + 8],
        lambda t: t.reshape(4, -1, K)[:, :3],
    ]:
        assert same_bits(mg.linear(view(t), qw), mg.linear(view(values), qw))
    assert np.array_equal(*(mg.quantize(v[:K, :9].T).dequantize() for v in (t, values)))


def test_memory_comes_from_the_framework_and_aligned_rows_are_not_copied(rng, kind):
    arguments = random_codes(rng, 4096, 4096)
    x, out = kind.array(gaussian(rng, 512, 4096)), kind.array(gaussian(rng, 512, 4096))
    gc.collect()
    before = kind.used_bytes()
    qw = mg.QuantizedWeight.from_codes(**arguments | {"codes": kind.array(arguments["codes"])})
    assert qw.nbytes <= kind.used_bytes() - before <= qw.nbytes + 2**20
    unsplit = next(tile for tile in mg.tiles(x, qw) if tile.split_k == 1)
    assert kind.bytes_allocated_by(lambda: mg.linear(x, qw, out=out, tile=unsplit)) == 0
    assert kind.bytes_allocated_by(lambda: mg.linear(x.reshape(4096, -1).T, qw, out=out)) > 0


def test_weights_move_between_the_host_and_the_framework(rng, kind):
    qw = mg.quantize(kind.array(gaussian(rng, N, K)), symmetric=False)
    for twin in qw.to("cpu").to("cuda"), copy.deepcopy(qw), qw.shard(0, 1, axis=1):
        assert twin.device == "cuda:0"
        assert np.array_equal(twin.dequantize(), qw.dequantize())


@pytest.mark.parametrize("how", ["current", "stream", "handle"])
@pytest.mark.parametrize("name", ["g128", "act_order"])
def test_work_goes_to_the_callers_stream(rng, kind, how, name):
    """A product on any other stream would overtake the slow one that makes its input."""
    slow, _ = random_weight(rng, K, 8192, device="cuda")
    qw, _ = random_weight(rng, N, K, 4, name, "cuda")
    stream, x = kind.stream(), kind.array(gaussian(rng, 2048, 8192))
    expected = mg.linear(mg.linear(x, slow), qw)
    for _ in range(3):
        hidden = kind.array(np.zeros((2048, K), np.float16))
        kind.synchronize()
        with kind.current(stream):
            scrap = mg.linear(x, slow)
            for _ in range(100):
                mg.linear(x, slow, out=scrap)
            mg.linear(x, slow, out=hidden)
            y = mg.linear(hidden, qw) if how == "current" else None
        if y is None:
            y = mg.linear(hidden, qw, stream=stream if how == "stream" else kind.handle(stream))
        kind.synchronize()
        assert same_bits(y, expected)


@pytest.mark.parametrize(
    ("name", "dtype", "quantize_input"),
    [
        ("g128", BF16, None),
        ("act_order", np.float16, None),
        ("g128", np.float32, None),
        ("channel", np.float16, "int8_row"),
        ("g128", np.float16, "int8_block128"),
    ],
)
def test_graphs_replay_few_rows(rng, kind, name, dtype, quantize_input):
    qw, _ = random_weight(rng, N, K, 4, name, "cuda")
    for m in *range(18), 100:
        capture_and_replay(kind, qw, m, dtype, quantize_input=quantize_input)


def test_the_first_call_ever_can_be_captured(kind):
    script = (
        "import frameworks, numpy, random_weights\n"
        "rng = numpy.random.default_rng(0)\n"
        "qw, _ = random_weights.random_weight(rng, 256, 4096, 4, 'act_order', 'cuda')\n"
        "for m in 4, 300:\n"
        f"    frameworks.capture_and_replay(frameworks.{type(kind).__name__}(), qw, m, 'f2')\n"
    )
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    subprocess.run([sys.executable, "-c", prelude + script], check=True, timeout=120)


def test_a_graphs_scratch_is_not_handed_to_others(rng, kind):
    qw, w = random_weight(rng, N, K, 4, "act_order", "cuda")
    values, stream = gaussian(rng, 4, K), kind.stream()
    x = kind.array(values)
    replay, y = kind.capture(stream, lambda: mg.linear(x, qw))
    with kind.current(stream):
        bystanders = [kind.array(np.ones((4, K), np.float16)) for _ in range(64)]
    replay()
    Answer(values, w).check(y)
    assert all(same_bits(array, np.ones((4, K), np.float16)) for array in bystanders)


def test_dropping_a_weight_does_not_spoil_a_capture(rng, kind):
    (qw, w), *doomed = (random_weight(rng, N, K, device="cuda") for _ in range(2))
    values = gaussian(rng, 4, K)
    x = kind.array(values)
    replay, y = kind.capture(kind.stream(), lambda: doomed.clear() or mg.linear(x, qw))
    replay()
    Answer(values, w).check(y)


def test_running_out_of_memory_leaves_the_library_usable(rng, kind):
    wide, _ = random_weight(rng, 2**18, 16, device="cuda")
    qw, w = random_weight(rng, N, K, device="cuda")
    x = gaussian(rng, 3, K)
    with pytest.raises(kind.out_of_memory):
        mg.linear(kind.array(np.zeros((2**20, 16), np.float16)), wide)
    Answer(x, w).check(mg.linear(kind.array(x), qw))


def test_a_hundred_thousand_calls_leak_nothing(rng, kind):
    weights = [random_weight(rng, 64, 256, 4, name, "cuda")[0] for name in ("g128", "act_order")]
    x = kind.array(gaussian(rng, 1, 256))

    def usage_after(calls):
        for call in range(calls):
            mg.linear(x, weights[call % 8 == 0])
        kind.synchronize()
        gc.collect()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return np.array([kind.used_bytes(), sys.getallocatedblocks(), resident_pages])

    before = usage_after(5000)
    assert (usage_after(100_000) - before <= [0, 500, 2000]).all()


def test_arrays_of_two_frameworks_or_places_are_refused(rng):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    qw, _ = random_weight(rng, N, K, device="cuda")
    with pytest.raises(ValueError, match="x is on cpu but qw is on cuda:0"):
        mg.linear(torch.zeros(1, K), qw)
    with pytest.raises(TypeError, match="bias is a CuPy array; use PyTorch"):
        mg.linear(torch.zeros(1, K, device="cuda"), qw, cupy.empty(N))
