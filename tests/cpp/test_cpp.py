"""Lists the cases of the GoogleTest programs, and runs each in a process of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from mixgemm.catalog.kernels import all_kernels
from mixgemm.dispatch.tile_arrays import tile_name

PROGRAMS = {"emulator": [], "sanitized": [], "gpu": [pytest.mark.gpu]}


def list_cases(program):
    listing = subprocess.check_output([program, "--gtest_list_tests"], text=True)
    for suite, cases in re.findall(r"^(\S+\.)(?: .*)?\n((?:  .*\n)+)", listing, re.MULTILINE):
        yield from (suite + line.split()[0] for line in cases.splitlines())


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    folder = Path(metafunc.config.getoption("--cpp-tests")).resolve()
    cases = []
    for name, marks in PROGRAMS.items():
        program = folder / f"{name}_tests"
        for case in list_cases(program) if program.exists() else [None]:
            cases.append(pytest.param(program, case, id=f"{name}-{case}", marks=marks))
    metafunc.parametrize(("program", "case"), cases)


def test_case(program, case, request):
    if case is None:
        required = program.name == "gpu_tests" and request.config.getoption("--require-gpu")
        (pytest.fail if required else pytest.skip)(f"{program} is not built")
    run = subprocess.run(
        [program, f"--gtest_filter={case}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=60,  # A wrong count on an mbarrier hangs a GPU.
    )
    if run.returncode == 0 and (skipped := re.search(r": Skipped\n(.*)", run.stdout)):
        pytest.skip(skipped[1])
    if run.returncode != 0 or "[  PASSED  ] 1 test." not in run.stdout:
        pytest.fail(f"exit status {run.returncode}\n{run.stdout[:5000]}", pytrace=False)


@pytest.mark.skipif("MIXGEMM_KERNELS" in os.environ, reason="only some kernels are built")
def test_no_tile_goes_untested(request):
    folder = Path(request.config.getoption("--cpp-tests")).resolve()
    if not (folder / "sanitized_tests").exists():
        pytest.skip("the emulator is not built")

    def tiles_in(program):
        return {case.split("/")[-1] for case in list_cases(folder / program) if "Gemm/" in case}

    def kinds(tiles):
        return {(tile.split("_")[0], tile.split("_")[-1]) for tile in tiles}

    listed = set(map(tile_name, all_kernels().values()))
    assert tiles_in("emulator_tests") == listed
    assert kinds(tiles_in("sanitized_tests")) == kinds(listed)
