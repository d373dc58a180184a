"""Kernels compiled on demand meet the same standards as the built ones.

`--every-kernel` checks the whole catalog instead of a sample.
"""

import re

import pytest
from sass import cuobjdump, early_releases, overwrites

from mixgemm.catalog.expert_kernels import all_expert_kernels, token_widths
from mixgemm.catalog.kernels import all_kernels
from mixgemm.compiler.machine_code import compile_kernel, compiler_problem

# What the main loop of a family must contain, for 16-bit, int8 and FP8 input.
PRODUCTS = {
    "decode": "HMMA IMMA HMMA",
    "mma": "HMMA IMMA",
    "wgmma": "HGMMA IGMMA QGMMA",
    "dp4a": "- IDP.4A",
}

pytestmark = pytest.mark.skipif(bool(compiler_problem(90)), reason=str(compiler_problem(90)))


def test_nothing_spills_serializes_or_races(kernel_name, tmp_path):
    check(all_kernels()[kernel_name], tmp_path)


def test_nor_do_the_kernels_for_experts(expert_kernel_name, tmp_path):
    check(all_expert_kernels()[expert_kernel_name], tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        # The compiler would keep the loop over atoms, and with it only one batch of registers.
        "wgmma_32x64x128_32x64x128_s2_bf16_int4_group_fp32_offsets",
        # It first uses the scales long after loading them.
        "wgmma_192x64x128_192x64x128_s2_int8_row_int4_group_bf16",
        "wgmma_64x64x128_64x64x128_s2_bf16_int4_group_fp16_zeros",
    ],
)
def test_nor_do_those_that_tempt_the_compiler(name, tmp_path):
    check(all_kernels()[name], tmp_path)


def check(kernel, tmp_path):
    family = kernel.spec.family
    for capability in [90] if kernel.needs_hopper else [80] if family == "mma" else [80, 90]:
        code, warnings = compile_kernel(kernel, capability)
        assert warnings == ""
    (cubin := tmp_path / "kernel.cubin").write_bytes(code)
    sass = cuobjdump("--dump-sass", cubin)
    assert PRODUCTS[family].split()[kernel.input.quantized + kernel.input.fp8] in sass
    assert not re.search(r"\b(LDL|STL)\b", sass)
    if family == "wgmma":
        assert overwrites(sass) == []
        assert early_releases(sass) == []
        check_dispatch_knows_the_loops(kernel, sass)


def check_dispatch_knows_the_loops(kernel, sass):
    widths = {kernel.spec.warp[0]} if kernel.scheduler == "dense" else token_widths(kernel.spec)
    assert set(map(int, re.findall(r"GMMA\.64x(\d+)x", sass))) == set(widths)
    assert ("BAR.RED" in sass) == (kernel.main_loop == "folded exponents")  # the vote on folding
    if not kernel.input.quantized:  # Only that loop starts a chunk's sums from zero.
        assert bool(re.search(r"HGMMA.*, RZ, !UPT", sass)) == (kernel.main_loop == "scaled sums")


@pytest.mark.parametrize("tokens", [32, 64])
def test_mxfp4_folds_from_the_tile_that_dispatch_expects(tokens, tmp_path):
    tile = f"{tokens}x64x128"
    check(all_kernels()[f"wgmma_{tile}_{tile}_s2_fp8_row_e2m1_e8m0"], tmp_path)


def test_a_spill_is_reported():
    kernel = all_kernels()["mma_64x128x64_64x32x64_s4_fp16_int4_channel"]
    _, warnings = compile_kernel(kernel._replace(spec=kernel.spec._replace(registers=64)), 80)
    assert "spill" in warnings
