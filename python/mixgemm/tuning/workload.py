"""Calls of `linear` in the form that the timer takes, and the search for the fastest tile."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from mixgemm.dispatch import Tile
from mixgemm.ops.linear import linear
from mixgemm.tuning.recorders import Step
from mixgemm.tuning.timer import Timer, Times, count_copies
from mixgemm.weights.weight import QuantizedWeight

FINALISTS = 4


def cold_copies(weight: QuantizedWeight) -> list[QuantizedWeight]:
    return [weight, *(copy.deepcopy(weight) for _ in range(count_copies(weight.nbytes) - 1))]


def linear_calls(x: Any, copies: Sequence[QuantizedWeight], **options: Any) -> list[Step]:
    return [partial(linear, x, weight, **options) for weight in copies]


def race_tiles(
    timer: Timer, x: Any, copies: Sequence[QuantizedWeight], tiles: Sequence[Tile], **options: Any
) -> dict[Tile, Times]:
    """Screens the tiles, then gives the full times of the first and the best few, fastest first."""
    calls = {tile: linear_calls(x, copies, tile=tile, **options) for tile in tiles}
    screened = timer.screen(calls, len(x))
    finalists = dict.fromkeys([tiles[0], *sorted(screened, key=screened.__getitem__)[:FINALISTS]])
    times = timer.compare({tile: timer.capture(calls[tile], len(x)) for tile in finalists})
    return dict(sorted(times.items(), key=lambda item: item[1].both))
