"""Gets a kernel onto the GPU: from the native module if it is prebuilt, else from the compiler."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from mixgemm.arrays import native
from mixgemm.catalog.kernels import Kernel
from mixgemm.compiler.machine_code import compile_all, machine_code
from mixgemm.dispatch import Gpu, Problem, Tile
from mixgemm.dispatch.choice import chooser
from mixgemm.dispatch.legal import runnable, tile_kernels
from mixgemm.dispatch.resources import max_fused_tokens

_loaded: dict[tuple[str, int], Any] = {}  # by name and compute capability
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def load(kernel: Kernel, gpu: Gpu, device: int, code: bytes | None = None) -> Any:
    """The native kernel. Threads that want the same one wait for a single compilation."""
    name = kernel.name
    if name in prebuilt():
        return prebuilt()[name]
    with _locks[name]:
        if (name, gpu.capability) not in _loaded:
            code = code or machine_code(kernel, gpu.capability)
            _loaded[name, gpu.capability] = native().load_kernel(code, name, device)
    return _loaded[name, gpu.capability]


def load_all(kernels: Iterable[Kernel], gpu: Gpu, device: int, progress: bool = False) -> None:
    """Like `load` for each, but compiles them in parallel."""
    missing = [
        kernel
        for kernel in set(kernels)
        if kernel.name not in prebuilt() and (kernel.name, gpu.capability) not in _loaded
    ]
    for kernel, code in zip(missing, compile_all(missing, gpu.capability, progress), strict=True):
        load(kernel, gpu, device, code)


def kernels_of(layer: Problem, gpu: Gpu, tiles: Iterable[Tile] | None = None) -> set[Kernel]:
    """All that these tiles can launch; by default, the automatic ones for any number of tokens."""
    layer = runnable(layer, gpu)
    by_tile, kernels = tile_kernels(layer, gpu), set()
    for tile in chooser(layer, gpu).all_choices() if tiles is None else tiles:
        kernel = by_tile[tile]
        kernels.add(kernel)
        if max_fused_tokens(tile, kernel, layer, gpu) and (fused := kernel.fusing_the_quantizer()):
            kernels.add(fused)
    return kernels


@cache
def prebuilt() -> dict[str, Any]:
    """The native module's own kernels, by name."""
    try:
        return dict(native().prebuilt_kernels())
    except ImportError:
        return {}
