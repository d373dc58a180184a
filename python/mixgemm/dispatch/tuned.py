"""The tiles that `tune` found fastest: one file for each kind of GPU, read once by each process."""

import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from mixgemm.catalog.formats import FORMATS
from mixgemm.catalog.tiles import TABLE
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertTiles, parse_expert_tiles
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.legal import tile_kernels
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile, parse_tile
from mixgemm.version import __version__

FORMAT_VERSION = 1

Winners = dict[str, dict[int, Tile | ExpertTiles]]  # by layer, then by number of tokens

_listeners: list[Callable[[], object]] = []


def lookup(problem: Problem, gpu: Gpu) -> Tile | None:
    return nearest(winners(problem, gpu), problem.m)


def winners(layer: Problem, gpu: Gpu) -> list[tuple[int, Tile]]:
    """The layer's tuned numbers of tokens, in order, each with its tile."""
    stored = {} if layer.batch_invariant else _load(gpu).get(_layer(layer), {})
    return [
        (m, tile)
        for m, tile in sorted(stored.items())
        if isinstance(tile, Tile) and tile in tile_kernels(layer, gpu)
    ]


def expert_winners(layer: ExpertLayer, gpu: Gpu) -> list[tuple[int, ExpertTiles]]:
    """The same for a layer of experts. Whether they are legal is for the caller to check."""
    stored = {} if layer.products[0].batch_invariant else _load(gpu).get(_expert_layer(layer), {})
    return [(m, tiles) for m, tiles in sorted(stored.items()) if isinstance(tiles, ExpertTiles)]


def nearest(winners: list[tuple[int, Tile]], m: int) -> Tile | None:
    """The winner at the nearest tuned M that is under twice this one and starts the same blocks."""
    for tuned_m, tile in winners:
        if m <= tuned_m < 2 * m and -(-m // tile.threadblock[0]) == -(
            -tuned_m // tile.threadblock[0]
        ):
            return tile
    return None


def store(gpu: Gpu, tiles: Mapping[Problem, Tile]) -> None:
    """Adds to the GPU's file, and puts the tiles to use at once."""
    _store(gpu, {(_layer(problem), problem.m): tile for problem, tile in tiles.items()})


def store_experts(gpu: Gpu, layer: ExpertLayer, m: int, tiles: ExpertTiles) -> None:
    _store(gpu, {(_expert_layer(layer), m): tiles})


def _store(gpu: Gpu, entries: Mapping[tuple[str, int], Tile | ExpertTiles]) -> None:
    from filelock import FileLock  # It imports asyncio, which would slow `import mixgemm`.

    path = path_for(gpu)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without the lock, two tuners would read the same file and one's entries would be lost.
    with FileLock(path.with_suffix(".lock")):
        stored = _read(gpu)
        for (layer, m), tile in entries.items():
            stored.setdefault(layer, {})[m] = tile
        _write(path, stored)
    reload()


def reload() -> None:
    """Forgets the files that were read, and every choice that was made from them."""
    _load.cache_clear()
    for listener in _listeners:
        listener()


def on_change(listener: Callable[[], object]) -> None:
    """Registers the function that clears a memo of tile choices."""
    _listeners.append(listener)


def path_for(gpu: Gpu) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.path.expanduser(os.environ.get("MIXGEMM_TUNING_DIR") or f"{caches}/mixgemm")
    name = re.sub(r"[^a-z0-9]+", "-", gpu.name.lower())
    return Path(folder, f"{name}-{gpu.sms}sms-sm{gpu.arch}.json")


def _layer(problem: Problem) -> str:
    """Leaves out the 16-bit types, so that tuning on random weights serves real ones."""
    p, (code, scales) = problem, FORMATS[problem.format]
    input = p.input if p.quantized_input else "float"
    return (
        f"n={p.n} k={p.k} code={code.name} scales={scales.kind} group={p.group_size} input={input}"
    )


def _expert_layer(layer: ExpertLayer) -> str:
    return f"experts={layer.experts} top_k={layer.top_k}: {', '.join(map(_layer, layer.products))}"


def _stamp() -> dict[str, object]:
    """What must not have changed since a file was written."""
    kernels = hashlib.sha256(TABLE.read_bytes())
    return {"format": FORMAT_VERSION, "mixgemm": __version__, "kernels": kernels.hexdigest()[:16]}


def _write(path: Path, winners: Winners) -> None:
    """Replaces the file in one step, so that readers need no lock."""
    texts = {
        layer: {m: str(tile) for m, tile in sorted(by_tokens.items())}
        for layer, by_tokens in winners.items()
    }
    draft = path.with_suffix(".partial")  # One that a killed tuner left is overwritten.
    try:
        draft.write_text(json.dumps({**_stamp(), "tiles": texts}, indent=1) + "\n", "utf-8")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _parse(layer: str, text: str) -> Tile | ExpertTiles:
    return parse_expert_tiles(text) if layer.startswith("experts=") else parse_tile(text)


def _read(gpu: Gpu) -> Winners:
    path = path_for(gpu)
    try:
        contents = json.loads(path.read_text("utf-8-sig"))
        changed = [key for key, value in _stamp().items() if contents[key] != value]
        if not changed:
            return {
                layer: {int(m): _parse(layer, text) for m, text in by_tokens.items()}
                for layer, by_tokens in contents["tiles"].items()
            }
        fault = f"is stale (its {changed[0]} version is {contents[changed[0]]})"
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"is damaged ({error!r:.200})"
    warnings.warn(f"ignoring {path}, which {fault}; `mixgemm tune` replaces it", stacklevel=2)
    return {}


_load = cache(_read)
