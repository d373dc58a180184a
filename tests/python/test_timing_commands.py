"""`mixgemm bench`, `mixgemm tune` and the real-layers example, as a user runs them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from mixgemm.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "real_layers.py"


def without_a_gpu(*arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_bench_without_a_gpu_times_the_cpu_backend():
    result = without_a_gpu("-m", "mixgemm", "bench", "--n", 33, "--k", 100, "--m", 3, "--bits", 8)
    title, _, row = result.stdout.splitlines()
    assert "shape=(33, 100), bits=8" in title and "CPU backend" in title
    assert row.split()[0] == "3" and float(row.split()[1]) > 0


@pytest.mark.parametrize(
    "arguments",
    [["tune", "64x64"], ["bench", "--framework", "cupy"], ["bench", "--n", 16, "--tile", "any"]],
    ids=str,
)
def test_what_needs_a_gpu_says_so_in_one_line(arguments):
    result = without_a_gpu("-m", "mixgemm", *arguments)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "GPU" in line or "cuda" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "64by64"], "'64by64' is neither a shape"),
        (["tune", "0x64"], "positive (N, K)"),
        (["tune", "64x64", "--m", "0"], "m=[0]"),
        (["bench", "--group-size", "20"], "group_size=20"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_bench_on_the_gpu(framework, capsys):
    pytest.importorskip(framework)
    assert main(["bench", "--m", "1", "300", "--framework", framework]) == 0
    title, _, *rows = capsys.readouterr().out.splitlines()
    assert title.endswith(framework)
    assert [row.split()[0] for row in rows] == ["1", "300"]
    assert all(float(row.split()[1]) > 0 for row in rows)


@pytest.mark.gpu
def test_tune_on_the_gpu(tmp_path):
    pytest.importorskip("cupy")
    code = "import sys, mixgemm.cli; sys.modules['torch'] = None; sys.exit(mixgemm.cli.main())"
    command = [sys.executable, "-c", code, "tune", "4096x4096", "--m", "2"]
    environment = os.environ | {"MIXGEMM_TUNING_DIR": str(tmp_path)}
    output = subprocess.check_output(command, env=environment, text=True)
    (file,) = tmp_path.glob("*.json")
    assert output.endswith(f"Stored in {file}\n")
    assert output.splitlines()[1].split(maxsplit=5)[5] in file.read_text()


def test_the_example_tells_kernel_error_from_quantization_error(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "layers.npz"
    weight, x = (rng.standard_normal((rows, 576)).astype(bfloat16) for rows in (96, 5))
    runpy.run_path(str(EXAMPLE))["save"](file, {"layer": (weight, x)})
    result = without_a_gpu(EXAMPLE, "--load", file)
    rows = [line.split()[-3:] for line in result.stdout.splitlines() if "5 x 96 x 576" in line]
    (*int4_kernel, int4), _, (*int8_kernel, int8) = np.array(rows, float)
    assert max(*int4_kernel, *int8_kernel) < 3e-3 < int8 < 0.01 < 0.08 < int4 < 0.13
