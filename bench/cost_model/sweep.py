"""Time many tiles, roughly, on the grid's layers and on random ones: the data for `fit`."""

import argparse
import functools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import cycle, islice, product

import numpy as np
import torch

import mixgemm as mg
from bench import tables
from bench.cost_model.swept_formats import OTHERS, quantize_input_of, random_weight
from bench.dense.variants import held_to_sm80
from bench.harness import session, weights
from bench.harness.layers import FORMATS, LAYERS, Shape
from mixgemm.dispatch import Gpu, Problem
from mixgemm.dispatch.cost import estimate
from mixgemm.dispatch.legal import tile_kernels
from mixgemm.dispatch.tile_arrays import tile_arrays
from mixgemm.ops.linear import problem_of
from mixgemm.tuning.recorders import Step
from mixgemm.tuning.timer import Times
from mixgemm.tuning.workload import cold_copies, linear_calls

RANDOM_LAYERS = 26
LAYERS_PER_OTHER_FORMAT = 7
SUPER_BLOCK = 256  # a K-quant's K is a multiple of this
GRID_TOKENS = (1, 8, 16, 32, 64, 128, 256, 1024)
OTHER_TOKENS = (
    *GRID_TOKENS,
    2,
    4,
    12,
    17,
    25,
    33,
    49,
    65,
    81,
    97,
    129,
    161,
    193,
    257,
    384,
    529,
    2048,
)
MAX_TILES, MAX_OF_A_KERNEL = 32, 9
SLOWEST = 1.6  # of the tiles tried, over the model's best
ROUNDS = 3


def random_shapes() -> list[Shape]:
    """Sizes spread evenly in their logarithm, up to the grid's largest weight."""
    rng, shapes = random.Random(0), list[Shape]()
    while len(shapes) < RANDOM_LAYERS:
        n, k = (128 * round(2 ** rng.uniform(low, 8)) for low in (0.6, 2.0))
        if n * k <= 1 << 27:
            shapes.append(Shape(n, k))
    return shapes


def candidates(problem: Problem, gpu: Gpu) -> tuple[list[mg.Tile], float]:
    """The model's favourites, with room for every plausible kernel, and its best time."""
    arrays, kernels = tile_arrays(problem, gpu), tile_kernels(problem, gpu)
    times = estimate(problem, gpu, arrays, problem.m).microseconds
    seen, turns = Counter[object](), {}
    for index in np.argsort(times):
        tile = arrays.tiles[index]
        seen[kernels[tile]] += 1
        if times[index] <= SLOWEST * times.min() and seen[kernels[tile]] <= MAX_OF_A_KERNEL:
            turns[tile] = times[index] * 1.015 ** seen[kernels[tile]]
    most = MAX_TILES if times.min() < 40 else MAX_TILES // 3
    return sorted(turns, key=turns.__getitem__)[:most], float(times.min())


def time_roughly(contenders: Sequence[Sequence[Step]], launches: int) -> list[Times]:
    """Short graphs, each taking up the cycle of cold copies where the one before left it."""
    timer = session.timer()
    spacer = timer.framework.spacer
    graphs = [timer.framework.capture([spacer] * count) for count in (4, 36)]
    for turn, calls in enumerate(contenders):
        first = 2 * launches * turn % len(calls)
        both = list(islice(cycle(calls), first, first + 2 * launches))
        graphs.append(timer.framework.capture(both[:launches]))
        graphs.append(timer.framework.capture([s for c in both[launches:] for s in (c, spacer)]))
    lead = timer.framework.capture([spacer] * 200)
    rounds = [timer.framework.microseconds(lead, graphs) for _ in range(ROUNDS)]
    few, many, *times = np.min(rounds, axis=0)
    gap = (many - few) / 32
    each = (np.array(times) - (few - 4 * gap)) / launches
    return [Times(chained, isolated - gap) for chained, isolated in each.reshape(-1, 2)]


@functools.lru_cache(maxsize=1)
def copies_of(format: str, layer: str) -> list[mg.QuantizedWeight]:
    return cold_copies(random_weight(format, Shape.parse(layer)))[:400]


def measure(format: str, name: str, arch: int, m: int) -> Iterator[tables.Row]:
    copies, options = copies_of(format, name), {"quantize_input": quantize_input_of(format)}
    x = torch.randn(m, Shape.parse(name).k, dtype=weights.DTYPE, device=weights.DEVICE)
    with held_to_sm80() if arch == 80 else nullcontext():
        tiles, expected = candidates(*problem_of(x, copies[0], **options))
        calls = [linear_calls(x, copies, tile=tile, **options) for tile in tiles]
        times = time_roughly(calls, int(np.clip(100 / expected, 2, 14)))
    for tile, (chained, isolated) in zip(tiles, times, strict=True):
        yield {"tile": tile, "chained_us": round(chained, 2), "isolated_us": round(isolated, 2)}


def common_cells() -> list[session.Cell]:
    rng, cells = random.Random(1), list[session.Cell]()
    for shape in (*LAYERS.values(), *random_shapes()):
        for format, (_, _, quantize_input) in FORMATS.items():
            tokens = set(rng.sample(OTHER_TOKENS, 5 if quantize_input else 8))
            if shape in LAYERS.values():
                tokens = {*GRID_TOKENS, *sorted(tokens)[1:-1], 4096}
            name = f"{shape.n}x{shape.k}"
            cells += [(format, name, 90, m) for m in sorted(tokens)]
            held = rng.sample(sorted(tokens), len(tokens) // (4 if quantize_input else 2))
            cells += [(format, name, 80, m) for m in held]
        cells += [("w4a16_g32", name, 90, m) for m in (1, 2, 4)]
    return cells


def other_cells() -> list[session.Cell]:
    """Each format takes layers from the grid and from the random ones in turn."""
    rng, cells = random.Random(2), list[session.Cell]()
    pools = list(LAYERS.values()), random_shapes()
    orders = {format: [rng.sample(pool, len(pool)) for pool in pools] for format in OTHERS}
    for turn, format in product(range(LAYERS_PER_OTHER_FORMAT), OTHERS):
        n, k = orders[format][turn % 2][turn // 2]
        name = f"{n}x{-(-k // SUPER_BLOCK) * SUPER_BLOCK}"
        tokens = sorted({1, 16, *rng.sample(GRID_TOKENS[1:], 2), *rng.sample(OTHER_TOKENS, 4)})
        cells += [(format, name, 90, m) for m in tokens + [4096] * (turn % 2 == 0)]
        if not quantize_input_of(format):  # sm_80 has no FP8 MMA.
            cells += [(format, name, 80, m) for m in rng.sample(tokens, 2)]
    return cells


def plan(_: argparse.Namespace) -> session.Plan:
    return session.Plan(tables.SWEEP, common_cells() + other_cells(), measure)
