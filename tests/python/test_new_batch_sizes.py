"""A call that differs from an earlier one only in its rows skips the checks, safely."""

import numpy as np
import pytest
from problems import PLACEMENTS, SMALL_GPU, Answer, Placed, gaussian, on_device, view_into
from random_weights import random_weight

import mixgemm as mg
from mixgemm.gpu import call_cache
from mixgemm.ops import linear as linear_op

pytestmark = SMALL_GPU
N, K = 32, 256


@pytest.fixture
def checks(monkeypatch):
    """Grows by one with every call that is checked in full."""
    calls, check_call = [], linear_op.check_call
    monkeypatch.setattr(linear_op, "check_call", lambda **a: calls.append(1) or check_call(**a))
    call_cache.forget()
    return calls


@pytest.fixture
def layer():
    rng = np.random.default_rng(0)
    qw, w = random_weight(rng, N, K, device="cuda")
    mg.linear(
        on_device(gaussian(rng, 1, K), "cuda"), qw, activation="gelu"
    )  # Its type is now known.
    return rng, qw, w


@pytest.mark.parametrize("quantize_input", [None, "int8_row"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_other_rows_give_right_results(layer, checks, placement, quantize_input):
    rng, qw, w = layer
    for m in 1, 3, 2, 40, 1, 130:
        x, residual = gaussian(rng, m, K), gaussian(rng, m, N)
        placed, out = Placed(x, "cuda", placement), Placed(residual, "cuda", "padded")
        mg.linear(
            placed.array, qw, residual=out.array, out=out.array, quantize_input=quantize_input
        )
        Answer(x, w, residual=residual, quantize_input=quantize_input).check(out.array)
        assert out.surroundings_are_intact()
    assert len(checks) <= 2 or placement == "transposed"


def test_leading_dimensions_may_change_too(layer, checks):
    rng, qw, w = layer
    for leading in (2, 3), (5,), (1, 7), (2, 1, 4), (0, 3):
        x = gaussian(rng, *leading, K)
        Answer(x, w).check(mg.linear(on_device(x, "cuda"), qw))
    assert len(checks) == 2  # the first, and the empty one
    x = gaussian(rng, 3, 6, K)
    unevenly_spaced = view_into(on_device(x, "cuda"), lambda array: array[:, :4])
    Answer(x[:, :4], w).check(mg.linear(unevenly_spaced, qw))


def test_bad_calls_are_still_refused(layer):
    rng, qw, _ = layer

    def rows(m, columns):
        return on_device(gaussian(rng, m, columns), "cuda")

    def broadcast(m):
        return view_into(
            rows(1, N), lambda row: np.lib.stride_tricks.as_strided(row, (m, N), (0, 2))
        )

    mg.linear(rows(3, K), qw, out=rows(3, N))
    mg.linear(rows(1, K), qw, out=broadcast(1))
    with pytest.raises(ValueError, match="out has shape"):
        mg.linear(rows(5, K), qw, out=rows(4, N))
    with pytest.raises(ValueError, match="repeat elements"):
        mg.linear(rows(5, K), qw, out=broadcast(5))
    x = rows(5, K)
    with pytest.raises(ValueError, match="overlaps x"):
        mg.linear(x, qw, out=view_into(x, lambda array: array[4, : 5 * N].reshape(5, N)))
