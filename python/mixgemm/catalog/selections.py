"""Sets of kernels: those that an installation compiles ahead, and samples for the tests."""

import random
from collections.abc import Hashable, Iterable

from mixgemm.catalog.formats import general_format
from mixgemm.catalog.kernels import Kernel, all_kernels

# Inputs and formats, as `quantize`, GPTQ and AWQ give them.
_MOST_USED = {
    ("bf16", "int4_group_bf16_under2"),
    *(
        (input, format)
        for input in ("fp16", "bf16")
        for format in ("int4_group_fp16", "int4_group_fp16_zeros", "int8_channel")
    ),
}
_USUAL_TILES = (
    *(f"decode_{tile}x" for tile in ("8x16", "16x32")),
    *(f"wgmma_{tokens}x64x" for tokens in (32, 64, 96, 128)),
    "mma_64x128x64_",
)
# These run on every GPU. The first two are the tiles that the documentation names.
_GENERAL_TILES = ("mma_16x128x64_", "mma_8x128x64_", "mma_16x64x256_16x16x128_")
_GENERAL_CODES = ("int4", "int8")


def prebuilt() -> list[Kernel]:
    return [kernel for kernel in all_kernels().values() if _is_usual(kernel) or _is_general(kernel)]


def sample(seed: int = 0, among: Iterable[Kernel] | None = None) -> list[Kernel]:
    """A few kernels that include every tile, and every code, scales and input in each family."""
    kernels = list(among or all_kernels().values())
    random.Random(seed).shuffle(kernels)
    chosen, covered = list[Kernel](), set[Hashable]()
    for wanted in range(4, 0, -1):  # Kernels that cover the most come first.
        for kernel in kernels:
            if len(_features(kernel) - covered) >= wanted:
                chosen.append(kernel)
                covered |= _features(kernel)
    return chosen


def _features(kernel: Kernel) -> set[Hashable]:
    spec, format, input, scheduler = kernel
    loop = spec.family, input.quantized, scheduler
    return {(loop, spec.name), (loop, format.code), (loop, format.scales), (loop, input)}


def _is_usual(kernel: Kernel) -> bool:
    most_used = (kernel.input.name, kernel.format.name) in _MOST_USED
    return most_used and kernel.name.startswith(_USUAL_TILES)


def _is_general(kernel: Kernel) -> bool:
    return (
        kernel.format == general_format(kernel.format)
        and kernel.format.code.name in _GENERAL_CODES
        and kernel.format.scales.kind in ("channel", "affine")
        and kernel.name.startswith(_GENERAL_TILES)
    )
