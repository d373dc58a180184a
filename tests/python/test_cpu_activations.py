"""The CPU backend's own erfc."""

import math
import time
import timeit

import numpy as np

from mixgemm.cpu.activations import ACTIVATIONS


def test_gelu_is_accurate_far_into_the_tail():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)
    exact = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    result = ACTIVATIONS["gelu"](x)
    assert result.dtype == np.float32
    # Rounding x * x to float32 costs a relative error that grows with it.
    assert (abs(result - exact) <= (6e-7 + 1e-7 * x * x) * abs(exact)).all()


def test_gelu_passes_extremes_through():
    x = np.array([np.inf, 3e38, -3e38, 0, np.nan], np.float32)
    with np.errstate(all="ignore"):
        assert np.array_equal(ACTIVATIONS["gelu"](x), np.maximum(x, 0), equal_nan=True)


def test_no_activation_is_far_slower_than_silu():
    x = np.random.default_rng(0).standard_normal((512, 4096), np.float32)
    seconds = {
        name: min(timeit.Timer(lambda f=f: f(x), timer=time.thread_time).repeat(5, 1))
        for name, f in ACTIVATIONS.items()
    }
    assert max(seconds.values()) < 8 * seconds["silu"], seconds
