"""mixgemm's contenders on the grid: the automatic tile, and the variants that have a target."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from bench.harness.contest import Entry, Layer
from mixgemm.arrays import native
from mixgemm.dispatch import Tile, choose_tile, ranked_tiles
from mixgemm.gpu import call_cache
from mixgemm.ops.linear import problem_of


def automatic(layer: Layer, x: torch.Tensor, kind: str = "plain", **options: Any) -> Entry:
    return layer.ours(kind).entry(x, **{"quantize_input": layer.weight.quantize_input, **options})


def ranked(layer: Layer, x: torch.Tensor) -> list[Tile]:
    weight, quantize_input = layer.ours().copies[0], layer.weight.quantize_input
    return list(ranked_tiles(*problem_of(x, weight, quantize_input=quantize_input)))


def unsplit(layer: Layer, x: torch.Tensor, threadblock: tuple[int, int, int]) -> Entry:
    """The best-ranked `mma` tile of that shape without split-K."""
    for tile in ranked(layer, x):
        if (tile.family, tile.threadblock, tile.split_k) == ("mma", threadblock, 1):
            return automatic(layer, x, tile=tile)
    raise LookupError(f"no unsplit mma tile {threadblock} is listed")


def _in_float16(layer: Layer, x: torch.Tensor) -> Entry:
    return automatic(layer, x.half())


def _best_of_family(layer: Layer, x: torch.Tensor, family: str) -> Entry | None:
    """None if the family cannot run the call, or is already there as the automatic choice."""
    tiles = ranked(layer, x)
    best = next((tile for tile in tiles if tile.family == family), None)
    return None if best in (None, tiles[0]) else automatic(layer, x, tile=best)


@contextmanager
def held_to_sm80() -> Iterator[None]:
    """`linear` must not reuse a launch that it planned on the other side of the limit."""
    native().limit_architecture(80)
    call_cache.forget()
    try:
        yield
    finally:
        native().limit_architecture(0)
        call_cache.forget()


def _on_sm80(layer: Layer, x: torch.Tensor) -> Entry:
    problem, gpu = problem_of(x, layer.ours().copies[0])
    tile = choose_tile(problem, gpu._replace(arch=80))
    with held_to_sm80():
        return automatic(layer, x, tile=tile)._replace(context=held_to_sm80)


ENTRIES: dict[str, Callable[[Layer, torch.Tensor], Entry | None]] = {
    "mixgemm": automatic,
    "mixgemm_fp16": _in_float16,
    **{
        f"mixgemm_{kind}": partial(automatic, kind=kind)
        for kind in ("zeros", "fp16_scales", "fp16_scales_zeros", "act_order", "float32")
    },
    "mixgemm_invariant": partial(automatic, batch_invariant=True),
    "mixgemm_unsplit": partial(unsplit, threadblock=(16, 128, 64)),
    "mixgemm_sm80": _on_sm80,
    "mixgemm_block128": partial(automatic, quantize_input="int8_block128"),
    "mixgemm_float": partial(automatic, quantize_input=None),
    **{
        f"mixgemm_{family}": partial(_best_of_family, family=family)
        for family in ("dp4a", "decode", "mma", "wgmma")
    },
}
