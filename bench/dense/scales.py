"""What do group scales cost in the main loop? Time one tile in every scale mode, across M."""

import argparse
import functools
from collections.abc import Iterator
from functools import partial

import torch

from bench import tables
from bench.harness import session
from bench.harness.contest import Ours, contest, pack
from bench.harness.layers import LAYERS, SCALES_LAYERS, TOKENS, Format
from bench.harness.weights import DEVICE, DTYPE, RandomWeight
from mixgemm.dispatch import legal_tiles, ranked_tiles
from mixgemm.ops.linear import problem_of

MODES = {  # name: (group size, kind of weight)
    "none": (None, "unscaled"),
    "channel": (None, "plain"),
    "g128": (128, "plain"),
    "g128_zeros": (128, "zeros"),
    "g32": (32, "plain"),
    "g32_zeros": (32, "zeros"),
}


@functools.lru_cache(maxsize=1)
def make_weights(layer: str) -> dict[str, Ours]:
    return {
        mode: pack(RandomWeight(LAYERS[layer], Format(4, group_size)), kind)
        for mode, (group_size, kind) in MODES.items()
    }


def measure(layer: str, m: int) -> Iterator[tables.Row]:
    """The tile is the best-ranked for groups of 128 among those that every mode can run."""
    weights = make_weights(layer)
    x = torch.randn(m, LAYERS[layer].k, dtype=DTYPE, device=DEVICE)
    problems = {mode: problem_of(x, ours.copies[0]) for mode, ours in weights.items()}
    common = set.intersection(*(set(legal_tiles(*problem)) for problem in problems.values()))
    tile = next(tile for tile in ranked_tiles(*problems["g128"]) if tile in common)
    return contest(m, {mode: partial(ours.entry, x, tile) for mode, ours in weights.items()})


def plan(_: argparse.Namespace) -> session.Plan:
    return session.Plan(
        tables.SCALES, [(layer, m) for layer in SCALES_LAYERS for m in TOKENS], measure
    )
