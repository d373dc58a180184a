"""Lists the cases of the GoogleTest programs, and runs each in a process of its own."""

import re
import subprocess
from pathlib import Path

import pytest

PROGRAMS = {"emulator": [], "sanitized": [], "gpu": [pytest.mark.gpu]}


def list_cases(program):
    listing = subprocess.check_output([program, "--gtest_list_tests"], text=True)
    for suite, cases in re.findall(r"^(\S+\.)(?: .*)?\n((?:  .*\n)+)", listing, re.MULTILINE):
        yield from (suite + line.split()[0] for line in cases.splitlines())


def pytest_generate_tests(metafunc):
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
        timeout=120,
    )
    if run.returncode == 0 and (skipped := re.search(r": Skipped\n(.*)", run.stdout)):
        pytest.skip(skipped[1])
    if run.returncode != 0 or "[  PASSED  ] 1 test." not in run.stdout:
        pytest.fail(f"exit status {run.returncode}\n{run.stdout[:5000]}", pytrace=False)
