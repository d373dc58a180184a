"""What helps a layer that starts too few blocks? Qwen2.5-1.5B with int8 weights at M = 1.

Times several tiles on each layer, then reads their counters with Nsight Compute.
"""

import argparse
import signal
from collections.abc import Callable, Iterator
from functools import partial

import torch

from bench import tables
from bench.dense import counters
from bench.dense.variants import automatic, ranked, unsplit
from bench.harness import session
from bench.harness.contest import Entry, Layer, contest
from bench.harness.layers import FORMATS, LAYERS, QWEN_LAYERS
from bench.harness.weights import RandomWeight
from bench.peers.floor import floor
from mixgemm.dispatch import Tile
from mixgemm.tuning.workload import linear_calls

REPORTED = (16, 128, 64)
HALVED = (8, 128, 64)
NCU_SECONDS = 90


def fastest(layer: Layer, x: torch.Tensor, wanted: Callable[[Tile], bool]) -> Entry:
    """The fastest of the wanted `mma` tiles, by screening."""
    tiles = [tile for tile in ranked(layer, x) if tile.family == "mma" and wanted(tile)]
    if not tiles:
        raise LookupError("no such mma tile is listed")
    calls = {tile: linear_calls(x, layer.ours().copies, tile=tile) for tile in tiles}
    times = session.timer().screen(calls, len(x))
    return automatic(layer, x, tile=min(times, key=times.__getitem__))


def time_layer(name: str) -> Iterator[tables.Row]:
    layer = Layer(RandomWeight(LAYERS[name], FORMATS[counters.FORMAT]))
    x = layer.weight.activations(1)
    best = partial(fastest, layer, x)
    contenders = {
        "16x128x64": partial(unsplit, layer, x, REPORTED),
        "8x128x64": partial(unsplit, layer, x, HALVED),
        "split_k": partial(best, lambda t: t.threadblock == REPORTED and t.split_k > 1),
        "narrower": partial(best, lambda t: t.threadblock[1] < REPORTED[1] and t.split_k == 1),
        "automatic": partial(automatic, layer, x),
        "floor": partial(layer.peer_entry, floor, x),
    }
    return contest(1, contenders)


def measure(args: argparse.Namespace, source: str, layer: str) -> Iterator[tables.Row]:
    if source == "timer":
        yield from time_layer(layer)
        return
    timed = [row for row in tables.OCCUPANCY.read(args.out) if row["tile"] and not row["failure"]]
    signal.alarm(0)  # ncu has its own limit
    profiles = counters.profile([(row["layer"], row["tile"]) for row in timed], NCU_SECONDS)
    for row, profile in zip(timed, profiles, strict=True):
        yield {column: row[column] for column in ("layer", "contender", "tile")} | profile


def plan(args: argparse.Namespace) -> session.Plan:
    cells = [("timer", layer) for layer in QWEN_LAYERS] + [("ncu", "qwen1.5b")]
    return session.Plan(tables.OCCUPANCY, cells, partial(measure, args))
