"""Time what one more token costs, from 1 to 16,384 tokens.

Time can jump only where the tile or the number of token tiles changes, so both sides of each such
step are timed. Beyond 600 tokens every step is screened, and the steepest are timed in full.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache

from bench import tables
from bench.harness import session
from bench.harness.contest import check, pack
from bench.harness.layers import FLOAT_FORMATS, FORMATS, LAYERS, SMOOTHNESS_LAYERS
from bench.harness.weights import RandomWeight
from mixgemm.dispatch import Tile, choose_tile
from mixgemm.ops.linear import problem_of

EVERY_TOKEN_UNTIL = 600
MAX_TOKENS = 16384
STRIDE = 16  # beyond EVERY_TOKEN_UNTIL, a change is first looked for at this spacing
STEEPEST = 3


def find_steps(tile_at: Callable[[int], Tile]) -> list[int]:
    """Each M whose tile or number of token tiles differs from that of M - 1."""

    @cache
    def launch(m: int) -> tuple[Tile, int]:
        tile = tile_at(m)
        return tile, -(-m // tile.threadblock[0])

    def between(low: int, high: int) -> list[int]:
        if low >= EVERY_TOKEN_UNTIL and high - low <= STRIDE and launch(low) == launch(high):
            return []
        if high - low == 1:
            return [high] if launch(low) != launch(high) else []
        middle = (low + high) // 2
        return between(low, middle) + between(middle, high)

    return between(1, MAX_TOKENS)


def measure(format: str, layer: str) -> Iterator[tables.Row]:
    weight = RandomWeight(LAYERS[layer], FORMATS[format])
    ours, x = pack(weight), weight.activations(MAX_TOKENS)
    problem, gpu = problem_of(x, ours.copies[0])
    steps = find_steps(lambda m: choose_tile(problem._replace(m=m), gpu))
    rises = {}
    for step in reversed(steps):  # largest first, so that later results reuse their memory
        if step > EVERY_TOKEN_UNTIL:
            sides = {m: ours.entry(x[:m]) for m in (step, step - 1)}
            times = session.timer().screen({m: side.calls for m, side in sides.items()}, step)
            rises[step] = times[step] / times[step - 1]
            for m, side in sides.items():
                yield {"step": step, "m": m, "tile": side.tile, "screened_us": times[m]}
    steepest = sorted(rises, key=rises.__getitem__)[-STEEPEST:]
    for step in [step for step in reversed(steps) if step not in rises or step in steepest]:
        graphs, tiles = {}, {}
        for m in (step, step - 1):
            entry = ours.entry(x[:m])
            check(entry)
            graphs[m], tiles[m] = session.timer().capture(entry.calls, step), entry.tile
        for m, full in session.timer().compare(graphs).items():
            row = {"step": step, "m": m, "tile": tiles[m]}
            yield row | dict(zip(tables.TIMES, full, strict=True))


def plan(_: argparse.Namespace) -> session.Plan:
    cells = [(format, layer) for format in FLOAT_FORMATS for layer in SMOOTHNESS_LAYERS]
    return session.Plan(tables.SMOOTHNESS, cells, measure)
