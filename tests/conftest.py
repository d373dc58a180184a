"""Decides where the tests marked `gpu` run: on a GPU, on the emulator, or nowhere."""

import functools
import os
import sys

import pytest

# The emulator's build folder holds a start-up hook that swaps its module in; see docs/testing.md.
ON_EMULATOR = hasattr(sys.modules.get("sitecustomize"), "EmulatedModuleFinder")

# Each scheduler, and the grouped tiles with the fewest registers to spare. `--every-kernel` takes a
# sample that has every tile, code, scales and input.
EXPERT_KERNELS = [
    "decode_8x16x128_8x16x128_s1_bf16_int4_group_bf16_under2_unsorted",
    "decode_8x16x128_8x16x128_s1_fp16_int4_group_fp16_zeros_summing",
    "mma_64x256x64_64x64x64_s4_bf16_int4_group_fp16_zeros_sorted",
    "wgmma_32x128x128_32x128x128_s2_bf16_e2m1_e8m0_sorted",
    "wgmma_144x64x64_144x64x64_s2_bf16_int4_group_fp16_zeros_sorted",
    "wgmma_32x64x128_32x64x128_s2_int8_block128_int4_group_fp16_sorted",
    "wgmma_64x64x128_64x64x128_s2_int8_row_int8_group_bf16_sorted",
]


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail the gpu tests if no GPU is usable"
    )
    parser.addoption(
        "--every-kernel", action="store_true", help="test the whole catalog, not a sample of it"
    )
    parser.addoption(
        "--cpp-tests",
        default="build/bin",
        help="the folder that holds the C++ test programs (default: %(default)s)",
    )


def pytest_configure(config):
    """The tests share a kernel cache of their own, and leave the user's alone."""
    os.environ.setdefault("MIXGEMM_CACHE_DIR", str(config.rootpath / "build" / "kernel-cache"))


def pytest_generate_tests(metafunc):
    if "kernel_name" in metafunc.fixturenames:
        from mixgemm.catalog import kernels, selections

        every = metafunc.config.getoption("--every-kernel")
        names = kernels.all_kernels() if every else [k.name for k in selections.sample()]
        metafunc.parametrize("kernel_name", names)
    if "expert_kernel_name" in metafunc.fixturenames:
        from mixgemm.catalog import expert_kernels, selections

        names = EXPERT_KERNELS
        if metafunc.config.getoption("--every-kernel"):
            among = expert_kernels.all_expert_kernels().values()
            names = [kernel.name for kernel in selections.sample(among=among)]
        metafunc.parametrize("expert_kernel_name", names)


@functools.cache
def why_no_gpu():
    """None if a GPU is usable."""
    from mixgemm.arrays.devices import resolve_device

    try:
        resolve_device("cuda")
    except (RuntimeError, ValueError) as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if not item.get_closest_marker("gpu"):
        return
    if ON_EMULATOR and not item.get_closest_marker("emulated"):
        pytest.skip("needs a real GPU")
    if reason := why_no_gpu():
        if item.config.getoption("--require-gpu") or ON_EMULATOR:
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
