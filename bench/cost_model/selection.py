"""Time the automatic tile against the best listed one, on twenty layers that are held out."""

import argparse
import functools
from collections.abc import Iterator

from bench import tables
from bench.cost_model.held_out import HELD_OUT
from bench.harness import session
from bench.harness.contest import Layer, check
from bench.harness.layers import FLOAT_FORMATS, FORMATS
from bench.harness.weights import RandomWeight
from mixgemm.dispatch import ranked_tiles
from mixgemm.ops.linear import problem_of
from mixgemm.tuning.workload import race_tiles

# Each layer is tried at six numbers of tokens, three in each format; its neighbour swaps them.
TOKENS = ((1, 32, 512), (8, 128, 2048))


@functools.lru_cache(maxsize=1)
def make_layer(format: str, layer: str) -> Layer:
    return Layer(RandomWeight(HELD_OUT[layer], FORMATS[format]))


def measure(args: argparse.Namespace, format: str, name: str, m: int) -> Iterator[tables.Row]:
    layer = make_layer(format, name)
    x, ours = layer.weight.activations(m), layer.ours()
    listed = ranked_tiles(*problem_of(x, ours.copies[0]))
    screened = listed[: args.candidates]
    times = race_tiles(session.timer(), x, ours.copies, screened)
    errors = {tile: check(ours.entry(x, tile)) for tile in times}
    for tile, error in errors.items():
        contender = "automatic" if tile == listed[0] else "listed"
        row = {"contender": contender, "tile": tile, "relative_error": error}
        row |= {"screened": len(screened), "listed": len(listed)}
        yield row | dict(zip(tables.TIMES, times[tile], strict=True))


def plan(args: argparse.Namespace) -> session.Plan:
    cells = [
        (format, layer, m)
        for i, layer in enumerate(HELD_OUT)
        for j, format in enumerate(FLOAT_FORMATS)
        for m in TOKENS[(i + j) % 2]
    ]
    return session.Plan(tables.SELECTION, cells, functools.partial(measure, args))
