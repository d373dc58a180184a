"""An instruction refuses, at compile time, an element type that it has no form for."""

import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"

# The host compiler checks the templates as nvcc does, in a tenth of the time.
SOURCE = """
#define __device__
unsigned long __cvta_generic_to_shared(const void*);
float __uint_as_float(unsigned);
#include "arch/half.cuh"
#include "arch/mma.cuh"
#include "arch/wgmma.cuh"
using namespace mixgemm;
void use(Float4 (&floats)[2], Int4 (&integers)[2], Word4 a) { arch::%s; }
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("wgmma<E4m3>(floats, a, 0, true)", None),
        ("wgmma<uint8_t>(integers, a, 0, true)", "wgmma takes only Half, Bfloat16, E4m3 or int8_t"),
        ("wgmma<E4m3>(integers, a, 0, true)", "the float types in Float4"),
        ("mma<E4m3>(floats[0], a, 0, 0)", "takes only Half or Bfloat16"),
        ("pack_pair<E4m3>(0, 0)", "takes only Half or Bfloat16"),
        ("unpack_pair<float>(0)", "takes only Half or Bfloat16"),
        ("multiply_pairs<int8_t>(0, 0)", "takes only Half or Bfloat16"),
    ],
)
def test_only_known_types_compile(call, message):
    command = ["g++", "-std=c++20", "-fsyntax-only", f"-I{CSRC}", "-xc++", "-"]
    run = subprocess.run(command, input=SOURCE % call, capture_output=True, text=True)
    assert (run.returncode == 0) == (message is None), run.stderr
    assert (message or "") in run.stderr
