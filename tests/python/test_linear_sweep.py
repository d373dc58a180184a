"""Seeded random problems over shapes, formats, strides, epilogues and tiles."""

import numpy as np
import pytest
from problems import ACTIVATIONS, PLACEMENTS, Answer, Placed, gaussian, inputs_for
from random_weights import BF16, FORMATS, random_weight

import mixgemm as mg

SMALL = (20, 70, 400)  # the largest M, N and K
LARGE = (600, 1100, 4200)
MAX_MULTIPLY_ADDS = 4e7  # which keeps the float64 answers quick


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def random_shape(rng, limits):
    """Log-uniform extents, half of them rounded up to a multiple that a fast path might want."""
    while True:
        extents = [
            int(limit ** rng.uniform(low, 1))
            for limit, low in zip(limits, (0, 0.2, 0.3), strict=True)
        ]
        multiples = [pick(rng, options) for options in ([1, 1, 8], [1, 2, 16, 128], [1, 8, 128])]
        m, n, k = (
            -(-extent // step) * step for extent, step in zip(extents, multiples, strict=True)
        )
        if m * n * k <= MAX_MULTIPLY_ADDS:
            return m, n, k


def run_problem(seed, device, limits, story):
    """Gives what went wrong, or None. `story` collects the problem's description."""
    rng = np.random.default_rng(seed)
    m, n, k = random_shape(rng, limits)
    name, bits = pick(rng, FORMATS), pick(rng, [4, 8])
    dtype = pick(rng, [np.float16, np.float16, BF16, BF16, np.float32])
    options = {
        "activation": pick(rng, [None, None, *ACTIVATIONS]),
        "gated": n % 2 == 0 and rng.random() < 0.3,
        "quantize_input": pick(rng, [None, *inputs_for(name)]),
    }
    out_dtype = pick(rng, [dtype, dtype, np.float32])
    story |= {"shape": (m, n, k), "format": name, "bits": bits, **options}
    qw, w = random_weight(rng, n, k, bits, name, device)

    out_shape = (m, n // 2 if options["gated"] else n)
    values = {"x": gaussian(rng, m, k, dtype=dtype) * dtype(2**-12 if name == "bare" else 1)}
    for operand, shape in ("bias", (n,)), ("residual", out_shape):
        if rng.random() < 0.4:
            values[operand] = gaussian(rng, *shape, dtype=pick(rng, [dtype, np.float32]))
    answer = Answer(w=w, **values, **options)
    values["out"] = np.full(out_shape, np.nan, out_dtype)
    placed = {}
    for operand, value in values.items():
        placement = pick(rng, ["dense"] * 6 + list(PLACEMENTS))
        story[operand] = f"{placement} {value.dtype}"
        placed[operand] = Placed(value, device, placement)
    arguments = {operand: p.array for operand, p in placed.items()}
    arguments |= {"qw": qw, "out_dtype": out_dtype, **options}

    if (tiles := mg.tiles(**arguments)) and rng.random() < 0.85:
        family = pick(rng, sorted({tile.family for tile in tiles}))
        arguments["tile"] = pick(rng, [tile for tile in tiles if tile.family == family])
    story["tile"] = arguments.get("tile")
    fault = answer.fault(mg.linear(**arguments))
    return fault or (None if placed["out"].surroundings_are_intact() else "wrote outside out")


def sweep(seeds, device, limits):
    failures = []
    for seed in seeds:
        story = {"seed": seed}
        try:
            fault = run_problem(seed, device, limits, story)
        except (ValueError, RuntimeError) as error:
            fault = repr(error)
        if fault:
            failures.append(f"{' '.join(f'{k}={v}' for k, v in story.items() if v)}: {fault}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_the_cpu_backend():
    sweep(range(300), "cpu", SMALL)


@pytest.mark.gpu
@pytest.mark.emulated
def test_small_problems_on_the_gpu():
    sweep(range(150), "cuda", SMALL)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 2000, 50))
def test_two_thousand_problems_on_the_gpu(first):
    sweep(range(first, first + 50), "cuda", LARGE)
