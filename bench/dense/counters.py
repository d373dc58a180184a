"""Nsight Compute's counters for single W8A16 launches at M = 1, all from one profiled process.

Run as a module, this file is that process; its argument is a JSON list of [layer, tile] pairs.
"""

import csv
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import mixgemm as mg
from bench.harness.layers import FORMATS, LAYERS
from bench.harness.weights import DEVICE, RandomWeight
from bench.tables import Row, group

FORMAT = "w8a16"
DURATION = "gpu__time_duration.sum"
BLOCKS = "launch__grid_size"
ALL_CYCLES, MAX_CYCLES = "sm__cycles_active.sum", "sm__cycles_active.max"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
DRAM_RATE = "dram__bytes_read.sum.per_second"
MARKER = "elementwise_kernel"  # in the name of the PyTorch kernel that ends each call


def profile(calls: Sequence[tuple[str, str]], seconds: float) -> list[Row]:
    metrics = ",".join((DURATION, BLOCKS, ALL_CYCLES, MAX_CYCLES, OCCUPANCY, DRAM_RATE))
    command = [
        *("ncu", "--clock-control", "none", "--profile-from-start", "off", "--metrics", metrics),
        *("--csv", "--print-units", "base"),
        *(sys.executable, "-m", "bench.dense.counters", json.dumps(calls)),
    ]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=seconds)
    rows = parse(result.stdout)
    if len(rows) != len(calls):
        print(result.stdout[-1500:], result.stderr[-1500:])
        raise RuntimeError(
            f"ncu saw {len(rows)} of {len(calls)} calls (status {result.returncode})"
        )
    return rows


def parse(output: str) -> list[Row]:
    """The counters of each call's longest kernel."""
    table = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    rows: list[Row] = []
    kernels: list[dict[str, float]] = []
    for (_, name), lines in group(table, ("ID", "Kernel Name")).items():
        if MARKER not in name:
            kernels.append({row["Metric Name"]: _number(row["Metric Value"]) for row in lines})
        elif kernels:
            rows.append(_counters(max(kernels, key=lambda metrics: metrics[DURATION])))
            kernels = []
    return rows


def _counters(metrics: dict[str, float]) -> Row:
    return {
        "blocks": int(metrics[BLOCKS]),
        "busy_sms": metrics[ALL_CYCLES] / metrics[MAX_CYCLES],
        "occupancy_percent": metrics[OCCUPANCY],
        "dram_gb_per_s": metrics[DRAM_RATE] / 1e9,
    }


def _number(text: str) -> float:
    return float(text.replace(",", "").replace("n/a", "nan"))


def _launch(calls: Sequence[tuple[str, str]]) -> None:
    operands, marker = {}, torch.zeros(1024, device=DEVICE)
    for layer in {layer for layer, _ in calls}:
        w = RandomWeight(LAYERS[layer], FORMATS[FORMAT])
        weight = mg.QuantizedWeight.from_codes(
            w.codes, w.scales.t().contiguous(), bits=w.bits, group_size=w.group_size
        )
        operands[layer] = w.activations(1), weight
    torch.cuda.synchronize()
    torch.cuda.profiler.start()
    for layer, tile in calls:
        mg.linear(*operands[layer], tile=tile)
        marker.neg_()
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()


if __name__ == "__main__":
    _launch(json.loads(sys.argv[1]))
