"""The C++ sources keep to their layers."""

import re
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"

# Each may include itself and those after it. The public headers stand alone.
LAYERS = [
    "bindings",
    "device",
    "kernel",
    "threadblock",
    "format",
    "warp",
    "arch",
    "core",
    "include",
    "nvrtc",
]

# What may appear only in the layers named.
CONFINED = {
    "PTX": (r"\b(__)?asm(__)?\b", {"arch"}),
    "CUDA's runtime": (r"#include <cuda(?!/std)|\bcuda[A-Z]\w+|<<<", {"arch"}),
    "intrinsics": (r"\b__(shfl|sync|ldg|dp4a|byte_perm|f[a-z]+_r)\w*\(", {"arch", "include"}),
    "Python": (r"pybind11|Python\.h", {"bindings"}),
    "frameworks": (r"#include <(torch|ATen|c10|cutlass|cute)/", set()),
    "the emulator": (r"(?i)emulat", set()),
}


def sources():
    """The layer, name and code of each file, without its comments."""
    paths = [path for path in sorted(CSRC.rglob("*")) if path.is_file()]
    assert paths
    for path in paths:
        name = path.relative_to(CSRC)
        yield name.parts[0], name, re.sub(r"//.*", "", path.read_text())


def test_includes_run_one_way():
    for layer, name, code in sources():
        below = LAYERS[LAYERS.index(layer) :]
        for header in re.findall(r'#include "(.+)"', code):
            folder = header.split("/")[0]
            target = "include" if folder == "mixgemm" else folder
            assert target in below, f"{name} includes {header}"


def test_main_loops_name_no_format():
    """Only the generated source of a kernel brings a main loop and a format together."""
    for layer, name, code in sources():
        assert layer == "format" or '#include "format/' not in code, name


@pytest.mark.parametrize("kind", CONFINED)
def test_stays_in_its_layer(kind):
    pattern, homes = CONFINED[kind]
    found_in = {name for _, name, code in sources() if re.search(pattern, code)}
    assert {name for name in found_in if name.parts[0] not in homes} == set()
    assert found_in or not homes, "the pattern no longer finds what it is meant to"
