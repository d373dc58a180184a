"""Races the tiles on each layer and stores the winners."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mixgemm.arrays import Array, resolve_device
from mixgemm.dispatch import Tile, ranked_tiles, tuned
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertShape, ExpertTiles
from mixgemm.gpu.kernels import kernels_of, load_all
from mixgemm.ops.linear import problem_of
from mixgemm.ops.quantization import quantize
from mixgemm.tuning.expert_workload import ExpertWorkload
from mixgemm.tuning.recorders import find_framework
from mixgemm.tuning.shapes import LayerShape, shapes_in_config
from mixgemm.tuning.timer import Timer
from mixgemm.tuning.workload import cold_copies, race_tiles
from mixgemm.weights.plain import is_integer
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme
from mixgemm.weights.weight import QuantizedWeight

TOKENS = tuple(1 << power for power in range(13))
CANDIDATES = 200  # the cost model's best-ranked tiles
EXPERT_CANDIDATES = 12  # for each product in each routing

Quantizer = Callable[[Array], QuantizedWeight]


class Winner(NamedTuple):
    """The fastest tile for one call; its speedup is over the cost model's tile.

    For a layer of experts, n is the intermediate size and k the hidden size.
    """

    m: int
    n: int
    k: int
    tile: Tile | ExpertTiles
    microseconds: float
    speedup: float


def tune(
    shapes: Iterable[tuple[int, ...]] | str | os.PathLike[str],
    *,
    m: int | Iterable[int] = TOKENS,
    bits: int = DEFAULT_BITS,
    group_size: int | None = DEFAULT_GROUP_SIZE,
    symmetric: bool = True,
    format: str | None = None,
    quantize_input: str | None = None,
    progress: bool = True,
) -> list[Winner]:
    """Times the tiles on the current GPU and stores the fastest, which `linear` then uses.

    `shapes` is a list of weight shapes (N, K), or the path of a model's config.json or its folder.
    A `moe` layer is (experts, top k, hidden size, intermediate size).
    `m` gives the numbers of tokens. Needs PyTorch or CuPy, and a GPU with nothing else to do.
    """
    from tqdm import tqdm

    layers, tokens = _check_shapes(shapes), _check_tokens(m)
    scheme = check_scheme(bits, group_size, symmetric, format)
    device = resolve_device("cuda")  # says why, if there is no GPU
    timer = Timer(find_framework())
    quantizer, winners = partial(quantize, **scheme._asdict()), []
    with tqdm(total=len(layers) * len(tokens), unit="call", disable=not progress) as bar:
        for shape in layers:
            if isinstance(shape, ExpertShape):
                bar.set_description(f"Tuning {shape}")
                races = _race_experts(timer, device, shape, tokens, quantizer, quantize_input)
            else:
                bar.set_description(f"Tuning {shape[0]}x{shape[1]}")
                races = _race_linear(timer, device, shape, tokens, quantizer, quantize_input)
            for winner in races:
                winners.append(winner)
                bar.update()
    return winners


def _race_linear(
    timer: Timer,
    device: int,
    shape: tuple[int, int],
    tokens: list[int],
    quantizer: Quantizer,
    quantize_input: str | None,
) -> Iterator[Winner]:
    """Each winner is stored at once, so that an interrupted run is not lost."""
    normal, dtype, (n, k) = timer.framework.normal, timer.framework.default_dtype, shape
    copies = cold_copies(quantizer(normal(shape, dtype)))
    for count in tokens:
        x = normal((count, k), dtype)
        problem, gpu = problem_of(x, copies[0], quantize_input=quantize_input)
        tiles = ranked_tiles(problem, gpu)[:CANDIDATES]
        load_all(kernels_of(problem, gpu, tiles), gpu, device)
        times = race_tiles(timer, x, copies, tiles, quantize_input=quantize_input)
        tile, fastest = next(iter(times.items()))
        tuned.store(gpu, {problem: tile})
        yield Winner(count, n, k, tile, fastest.both, times[tiles[0]].both / fastest.both)


def _race_experts(
    timer: Timer,
    device: int,
    shape: ExpertShape,
    tokens: list[int],
    quantizer: Quantizer,
    quantize_input: str | None,
) -> Iterator[Winner]:
    recorder = timer.framework
    work = ExpertWorkload(recorder, shape, quantizer, recorder.default_dtype, quantize_input)
    layer, gpu = work.layer()
    chooser = expert_chooser(layer, gpu)
    for count in tokens:
        choices = [choice for _, choice in chooser.ranked(count, EXPERT_CANDIDATES)]
        load_all((kernel for c in choices for kernel in chooser.kernels(c)), gpu, device)
        times = work.race(timer, count, choices)
        choice, fastest = next(iter(times.items()))
        tuned.store_experts(gpu, chooser.layer, count, choice)
        speedup = times[choices[0]].both / fastest.both
        yield Winner(count, shape.intermediate, shape.hidden, choice, fastest.both, speedup)


def _check_shapes(shapes: Any) -> list[LayerShape]:
    if isinstance(shapes, str | os.PathLike):
        return shapes_in_config(Path(shapes))
    layers = list(shapes) if isinstance(shapes, Iterable) else []
    if not layers or not all(_are_sizes(shape) and len(shape) in (2, 4) for shape in layers):
        raise ValueError(
            f"shapes={shapes!r}: use a list of positive (N, K) pairs, or the path of a config.json"
        )
    distinct = dict.fromkeys(tuple(map(int, shape)) for shape in layers)
    return [(s[0], s[1]) if len(s) == 2 else ExpertShape(*s).checked() for s in distinct]


def _check_tokens(m: Any) -> list[int]:
    tokens = list(m) if isinstance(m, Iterable) else [m]
    if not tokens or not _are_sizes(tokens):
        raise ValueError(f"m={m!r}: use a positive number of tokens, or a list of them")
    return sorted(set(map(int, tokens)))


def _are_sizes(values: object) -> bool:
    return isinstance(values, list | tuple) and all(is_integer(v) and v > 0 for v in values)
