"""The compiled module has the intended instructions and architectures, and spills nothing."""

import functools
import importlib.util
import os
import re
from collections import defaultdict

import pytest
import sass

# A pattern for names, the architecture, and what such a kernel's machine code must contain.
INSTRUCTIONS = {
    "decode-fp16": ("^decode.*s1_fp16", "sm_80", ["HMMA.16816.F32 ", "LDG.E.NA.128"]),
    "decode-bf16": ("^decode.*s1_bf16", "sm_90a", ["HMMA.16816.F32.BF16", "ACQBULK", "STAS"]),
    "mma-bf16": ("^mma.*s4_bf16", "sm_80", ["HMMA.16816.F32.BF16", "LDGSTS", "LDSM"]),
    "mma-int8": ("^mma.*int8_row", "sm_80", ["IMMA", "LDGSTS", "LDSM"]),
    "wgmma-bf16": ("^wgmma.*s2_bf16", "sm_90a", ["HGMMA", "UTMALDG", "SYNCS"]),
}


def cuobjdump(*options):
    module = importlib.util.find_spec("mixgemm._native")
    if module is None:
        pytest.skip("the GPU kernels are not built")
    return sass.cuobjdump(*options, module.origin)


@functools.cache
def resources():
    """Kernel name -> architecture -> such as {"REG": 64, "STACK": 0}."""
    kernels = defaultdict(dict)
    for part in cuobjdump("--dump-resource-usage").split("arch = ")[1:]:
        for name, usage in re.findall(r"Function (\S+):\n(.*)", part):
            amounts = {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", usage)}
            kernels[name][part.split()[0]] = amounts
    assert kernels
    return kernels


def test_nothing_spills():
    spilling = [
        f"{architecture} {name}"
        for name, builds in resources().items()
        for architecture, usage in builds.items()
        if usage["STACK"] or usage["LOCAL"]
    ]
    assert not spilling, "\n".join(spilling)


def test_each_family_has_its_architectures():
    for name, builds in resources().items():
        if "wgmma" in name:
            assert set(builds) == {"sm_90a"}, name
        else:
            assert set(builds) == {"sm_80", "sm_90" if name.startswith("mma_") else "sm_90a"}, name


def test_sm_80_code_comes_with_ptx_for_later_gpus():
    listing = cuobjdump("--list-elf", "--list-ptx")
    assert listing.count("sm_80.ptx") == listing.count("sm_80.cubin") > 0


@pytest.mark.parametrize("kind", INSTRUCTIONS)
def test_intended_instructions_are_there(kind):
    pattern, architecture, instructions = INSTRUCTIONS[kind]
    name = next((name for name in resources() if re.search(pattern, name)), None)
    if name is None and os.environ.get("MIXGEMM_KERNELS"):
        pytest.skip("not among MIXGEMM_KERNELS")
    assert name, f"no kernel matches {pattern}"
    code = cuobjdump("--dump-sass", "--gpu-architecture", architecture, "--function", name)
    assert [instruction for instruction in instructions if instruction not in code] == []
    assert not re.search(r"\b(RED|ATOM)\w*\.\S*F(16|32)", code), "float atomics are not repeatable"


def test_no_wgmma_kernel_has_a_race():
    names = [name for name in resources() if "wgmma" in name]
    if not names and os.environ.get("MIXGEMM_KERNELS"):
        pytest.skip("not among MIXGEMM_KERNELS")
    listing = cuobjdump(
        "--dump-sass", "--gpu-architecture", "sm_90a", "--function", ",".join(names)
    )
    kernels = listing.split("Function : ")[1:]
    assert len(kernels) == len(names) > 0
    for find in sass.overwrites, sass.early_releases:
        assert {code.split()[0]: found for code in kernels if (found := find(code))} == {}


@pytest.mark.parametrize(("pending", "count"), [(0, 0), (1, 1)])
def test_an_overwrite_is_found_across_a_loop(pending, count):
    code = f"""
        /*0000*/ IMAD.MOV.U32 R42, RZ, RZ, R15 ;
        /*0010*/ HGMMA.64x32x16.F32.BF16 R24, R40, gdesc[UR8], R24, gsb0 ;
        /*0020*/ WARPGROUP.DEPBAR.LE gsb0, 0x{pending} ;
        /*0030*/ @P0 BRA 0x0 ;
        /*0040*/ EXIT ;"""
    assert len(sass.overwrites(code)) == count


@pytest.mark.parametrize(
    ("between", "count"), [("NOP", 1), ("FMUL R2, R9, R3", 0), ("FENCE.VIEW.ASYNC.S", 0)]
)
def test_a_release_under_a_pending_load_is_found(between, count):
    code = f"""
        /*0000*/ LDS.64 R8, [R4+0x20] ;
        /*0010*/ {between} ;
        /*0020*/ @P0 SYNCS.ARRIVE.TRANS64.A1T0 RZ, [UR4+0x8], RZ ;
        /*0030*/ FMUL R2, R8, R3 ;
        /*0040*/ EXIT ;"""
    assert len(sass.early_releases(code)) == count
