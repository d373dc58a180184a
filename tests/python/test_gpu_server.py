"""One weight under many streams and threads, fresh weights, and failures that must not last."""

import copy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import Answer, gaussian, on_device, same_bits
from random_weights import random_codes, random_weight

import mixgemm as mg
from mixgemm.arrays import NUMPY, native, to_numpy

pytestmark = pytest.mark.gpu


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.timeout(120, method="thread")
def test_two_streams_share_a_weight(rng):
    torch = pytest.importorskip("torch")
    qw, _ = random_weight(rng, 1024, 2048, device="cuda")
    inputs = [torch.randn(m, 2048, dtype=torch.float16, device="cuda") for m in (1, 4096)]
    alone = [mg.linear(x, qw) for x in inputs]
    differences = torch.zeros(2, dtype=torch.bool, device="cuda")
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for _ in range(1000):
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                differences[index] |= (mg.linear(inputs[index], qw) != alone[index]).any()
    torch.cuda.synchronize()
    assert differences.tolist() == [False, False]


@pytest.mark.parametrize("how", ["packed", "copied"])
def test_a_fresh_weight_is_ready_at_once(rng, how):
    """Two weights take turns in the same memory, so that a read of stale bytes shows."""
    torch = pytest.importorskip("torch")
    x = torch.randn(1, 1024, dtype=torch.float16, device="cuda")
    sources = [random_codes(rng, 512, 1024) for _ in range(2)]
    sources = [s | {"codes": torch.from_numpy(s["codes"]).cuda()} for s in sources]
    weights = [mg.QuantizedWeight.from_codes(**source) for source in sources]

    def fresh(turn):
        if how == "copied":
            return copy.deepcopy(weights[turn])
        return mg.QuantizedWeight.from_codes(**sources[turn])

    results = torch.cat([mg.linear(x, fresh(turn % 2)) for turn in range(1000)])
    assert torch.equal(results, torch.cat([mg.linear(x, qw) for qw in weights]).repeat(500, 1))


@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("name", ["g128", "act_order"])
def test_eight_threads_call_at_once(rng, name):
    torch = pytest.importorskip("torch")
    qw, w = random_weight(rng, 384, 1152, 4, name, "cuda")
    inputs = [gaussian(rng, m, 1152) for m in (1, 1, 2, 9, 16, 33, 100, 300)]
    start = threading.Barrier(len(inputs), timeout=60)

    def serve(values):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.from_numpy(values).cuda()
            start.wait()
            return torch.stack([mg.linear(x, qw) for _ in range(100)]).cpu().numpy()

    with ThreadPoolExecutor(len(inputs)) as pool:
        for x, runs in zip(inputs, pool.map(serve, inputs), strict=True):
            Answer(x, w).check(runs[0])
            assert same_bits(runs, np.broadcast_to(mg.linear(x, qw), runs.shape))


def lets_other_threads_run(work):
    """With no forced switches, another thread runs only if `work` gives up the GIL."""
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(1e-4):
            ticks.append(None)

    thread, interval = threading.Thread(target=tick), sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        thread.start()
        before, deadline = len(ticks), time.monotonic() + 5
        while len(ticks) == before and time.monotonic() < deadline:
            work()
        return len(ticks) > before
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.emulated
def test_the_gil_is_released_while_launching_and_waiting(rng):
    qw, _ = random_weight(rng, 64, 256, device="cuda")
    x, out = on_device(gaussian(rng, 8, 256), "cuda"), NUMPY.empty((8, 64), "float16", 0)
    unsplit = next(tile for tile in mg.tiles(x, qw) if tile.split_k == 1)
    for _ in range(2):
        mg.linear(x, qw, out=out, tile=unsplit)
    assert lets_other_threads_run(lambda: mg.linear(x, qw, out=out, tile=unsplit))
    assert lets_other_threads_run(lambda: to_numpy(out))


@pytest.mark.emulated
def test_remembered_calls_follow_the_architecture_limit(rng):
    """Held to sm_80, a split needs scratch that on Hopper it does not."""
    qw, w = random_weight(rng, 48, 1024, device="cuda")
    values = gaussian(rng, 3, 1024)
    x, original = on_device(values, "cuda"), native().architecture_limit()
    split = next(t for t in mg.tiles(x, qw) if t.family == "decode" and t.split_k > 1)
    try:
        for limit in 0, 0, 80, 80, 0:
            native().limit_architecture(limit)
            Answer(values, w).check({t: mg.linear(x, qw, tile=t) for t in (None, split)})
    finally:
        native().limit_architecture(original)


def test_running_out_of_memory_leaves_the_library_usable(rng):
    wide, _ = random_weight(rng, 2**18, 16, device="cuda")
    with pytest.raises(MemoryError, match="out of memory"):
        mg.linear(np.zeros((2**20, 16), np.float16), wide)
    qw, w = random_weight(rng, 64, 256, device="cuda")
    x = gaussian(rng, 3, 256)
    Answer(x, w).check(mg.linear(x, qw))
