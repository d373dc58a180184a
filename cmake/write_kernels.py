"""Writes translation units for a selection of the GEMM kernels, and prints their paths."""

import argparse
import re
import sys
from pathlib import Path
from types import ModuleType

# The package itself imports NumPy, which a build does not have. Its catalog needs nothing.
sys.modules["mixgemm"] = ModuleType("mixgemm")
sys.modules["mixgemm"].__path__ = [str(Path(__file__).parents[1] / "python" / "mixgemm")]

from mixgemm.catalog import selections  # noqa: E402
from mixgemm.catalog.kernels import Kernel, all_kernels  # noqa: E402
from mixgemm.catalog.source import source_of  # noqa: E402
from mixgemm.catalog.tiles import FAMILIES  # noqa: E402

# The standard headers cost nvcc as much as several kernels, so a unit holds many.
KERNELS_PER_UNIT = 12
# The inputs and formats that the C++ tests can pack for themselves. The Python tests cover all.
CPP_TESTED = r"_(fp16|bf16|int8_\w+)_int[48]_(channel|affine|(small_)?group_(fp|bf)16\w*)$"


def select(selection: str) -> list[Kernel]:
    if selection == "prebuilt":
        return selections.prebuilt()
    if selection == "sample":  # what the C++ tests add to the prebuilt ones
        known = [kernel for name, kernel in all_kernels().items() if re.search(CPP_TESTED, name)]
        return [
            kernel
            for kernel in selections.sample(among=known)
            if kernel not in selections.prebuilt()
        ]
    pattern = "" if selection == "all" else selection
    return [kernel for name, kernel in all_kernels().items() if re.search(pattern, name)]


def unit_of(kernels: list[Kernel]) -> str:
    registrations = "".join(
        f'static const bool {name}_registered = register_kernel<{name}_config, {name}>("{name}");\n'
        for name in (kernel.name for kernel in kernels)
    )
    return f'#include "device/prebuilt.h"\n{source_of(kernels)}\n{registrations}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("selection", help='"prebuilt", "sample", "all" or a regular expression')
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    selected, paths = select(args.selection), []
    for family in FAMILIES:
        kernels = [kernel for kernel in selected if kernel.spec.family == family]
        for number, first in enumerate(range(0, len(kernels), KERNELS_PER_UNIT)):
            path = args.folder / f"{family}_{number}.cu"
            text = unit_of(kernels[first : first + KERNELS_PER_UNIT])
            if not path.exists() or path.read_text() != text:  # An untouched file is not rebuilt.
                path.write_text(text)
            paths.append(path)
    print(*paths, sep=";", end="")


if __name__ == "__main__":
    main()
