"""Races the tiles on each layer and stores the winners."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mixgemm.arrays import resolve_device
from mixgemm.dispatch import Tile, ranked_tiles, tuned
from mixgemm.gpu.kernels import kernels_of, load_all
from mixgemm.ops.linear import problem_of
from mixgemm.ops.quantization import quantize
from mixgemm.tuning.recorders import find_framework
from mixgemm.tuning.shapes import shapes_in_config
from mixgemm.tuning.timer import Timer
from mixgemm.tuning.workload import cold_copies, race_tiles
from mixgemm.weights.plain import is_integer
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme

TOKENS = tuple(1 << power for power in range(13))
CANDIDATES = 200  # the cost model's best-ranked tiles


class Winner(NamedTuple):
    """The fastest tile for one call; its speedup is over the cost model's tile."""

    m: int
    n: int
    k: int
    tile: Tile
    microseconds: float
    speedup: float


def tune(
    shapes: Iterable[tuple[int, int]] | str | os.PathLike[str],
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
    `m` gives the numbers of tokens. Needs PyTorch or CuPy, and a GPU with nothing else to do.
    """
    from tqdm import tqdm

    layers, tokens = _check_shapes(shapes), _check_tokens(m)
    scheme = check_scheme(bits, group_size, symmetric, format)
    device = resolve_device("cuda")  # says why, if there is no GPU
    timer = Timer(find_framework())
    normal, dtype = timer.framework.normal, timer.framework.default_dtype
    winners = []
    with tqdm(total=len(layers) * len(tokens), unit="call", disable=not progress) as bar:
        for n, k in layers:
            bar.set_description(f"Tuning {n}x{k}")
            w = normal((n, k), dtype)
            copies = cold_copies(quantize(w, **scheme._asdict()))
            for count in tokens:
                x = normal((count, k), dtype)
                problem, gpu = problem_of(x, copies[0], quantize_input=quantize_input)
                tiles = ranked_tiles(problem, gpu)[:CANDIDATES]
                load_all(kernels_of(problem, gpu, tiles), gpu, device)
                times = race_tiles(timer, x, copies, tiles, quantize_input=quantize_input)
                tile, fastest = next(iter(times.items()))
                tuned.store(gpu, {problem: tile})  # at once, so that an interrupted run is not lost
                speedup = times[tiles[0]].both / fastest.both
                winners.append(Winner(count, n, k, tile, fastest.both, speedup))
                bar.update()
    return winners


def _check_shapes(shapes: Any) -> list[tuple[int, int]]:
    if isinstance(shapes, str | os.PathLike):
        return shapes_in_config(Path(shapes))
    layers = list(shapes) if isinstance(shapes, Iterable) else []
    if not layers or not all(_are_sizes(shape) and len(shape) == 2 for shape in layers):
        raise ValueError(
            f"shapes={shapes!r}: use a list of positive (N, K) pairs, or the path of a config.json"
        )
    return list(dict.fromkeys((int(n), int(k)) for n, k in layers))


def _check_tokens(m: Any) -> list[int]:
    tokens = list(m) if isinstance(m, Iterable) else [m]
    if not tokens or not _are_sizes(tokens):
        raise ValueError(f"m={m!r}: use a positive number of tokens, or a list of them")
    return sorted(set(map(int, tokens)))


def _are_sizes(values: object) -> bool:
    return isinstance(values, list | tuple) and all(is_integer(v) and v > 0 for v in values)
