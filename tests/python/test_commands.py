"""`mixgemm demo`, `info` and `plan`, and what all commands share."""

import re
import subprocess
import sys

import pytest
from problems import DEVICES

import mixgemm as mg
from mixgemm.cli import COMMANDS, main


@pytest.mark.parametrize("device", DEVICES)
def test_demo_prints_backend_tile_error_and_time(capsys, device):
    assert main(["demo", "--device", device]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(lines) == ["layer", "backend", "tile", "error", "time"]
    assert lines["backend"].startswith(device)
    kernel_error, quantization_error = map(float, re.findall(r"\S+e-\d+", lines["error"]))
    assert 0 < kernel_error < 5e-4 < quantization_error < 0.15


def test_info_runs_as_a_module():
    text = subprocess.check_output([sys.executable, "-m", "mixgemm", "info"], text=True)
    assert text.startswith(f"mixgemm  {mg.__version__}")
    assert re.search(r"^(cuda:0 .*usable|GPU +none usable: \w+)", text, re.MULTILINE)


def test_plan_prints_the_plan(capsys):
    assert (
        main(
            [
                "plan",
                "--m",
                "3",
                "--n",
                "2048",
                "--k",
                "1536",
                "--bits",
                "8",
                "--group-size",
                "channel",
                "--gpu",
                "L4",
            ]
        )
        == 0
    )
    expected = mg.plan(m=3, n=2048, k=1536, bits=8, group_size=None, gpu="L4")
    assert capsys.readouterr().out == f"{expected}\n"


def test_an_error_is_one_line(capsys):
    assert main(["demo", "--group-size", "24"]) == 1
    assert re.fullmatch(r"mixgemm demo: group_size=24: use .*\n", capsys.readouterr().err)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: mixgemm {command}")


def test_importing_the_package_imports_no_framework_and_no_cuda():
    heavy = "{'torch', 'cupy', 'mixgemm._native'}"
    script = f"import sys, mixgemm.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
