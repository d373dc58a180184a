"""Times Llama-3-8B's decode step in vLLM, and compares log-probabilities for each format and mode.

All engines start together, which takes about 60 GB of GPU memory and 16 cores. The small ones have
ended before any timing begins, and the large ones are then timed in turn.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.serving import agreement, models
from bench.serving.agreement import AGREEMENT
from bench.serving.engine import BATCHES, Setup
from bench.serving.environment import ENVIRONMENT
from bench.serving.process import EngineProcess
from bench.tables import RESULTS, Row, Table, group

_TIMES = ("step_ms", "graph_ms", "first_token_ms")
SERVING = Table("serving", ("model", "batch"), ("kernels", *_TIMES, "rounds"))
_KERNELS = ("mixgemm", "default", "marlin", "humming")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the tables")
    parser.add_argument(
        "--logs", type=Path, default=Path("build/serving"), help="that for the logs"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=9, help="small engines that run at once")
    parser.add_argument("--check-seconds", type=float, default=900, help="their time limit")
    parser.add_argument("--seconds", type=float, default=1200, help="the limit on everything")
    return parser.parse_args()


def _start_large_engines(folder: Path, logs: Path, deadline: float) -> list[EngineProcess]:
    model = folder / "llama3-8b"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(models.LLAMA3_8B))
    setups = (
        Setup(model, kernels, "compiled", model / kernels, {"load_format": "dummy"})
        for kernels in _KERNELS
    )
    return [
        EngineProcess(setup, logs / f"{setup}.log", deadline, is_small=False) for setup in setups
    ]


def _call_all(engines: list[EngineProcess], method: str, *arguments: object) -> list[object]:
    for engine in engines:
        engine.send(method, *arguments)
    return [engine.receive() for engine in engines]


def _time_round(engines: list[EngineProcess]) -> list[Row]:
    return [
        {"model": engine.setup.model.name, "batch": batch, "kernels": engine.setup.kernels} | times
        for engine in engines
        for batch in BATCHES
        if (times := engine.call("timing", batch))
    ]


def _medians(samples: list[Row]) -> list[Row]:
    return [
        rounds[0]
        | {name: statistics.median(sample[name] for sample in rounds) for name in _TIMES}
        | {"rounds": len(rounds)}
        for rounds in group(samples, ("batch", "kernels")).values()
    ]


def _measure(
    args: argparse.Namespace, folder: Path, engines: list[EngineProcess], start: float
) -> None:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
    gpu = {"gpu": subprocess.check_output(query, text=True).strip()}
    models.write_checkpoints(folder)
    with ThreadPoolExecutor(args.jobs) as pool:
        deadline = start + args.check_seconds
        jobs = [
            pool.submit(agreement.run_job, job, args.logs, deadline)
            for job in agreement.jobs(folder)
        ]
        starts = [engine.receive() for engine in engines]
        outcomes = [
            (engine.setup, {"cache": "empty", "start_s": seconds} | (outputs or {}))
            for engine, seconds, outputs in zip(
                engines, starts, _call_all(engines, "outputs"), strict=True
            )
        ]
        for batch in BATCHES:  # A warm-up.
            _call_all(engines, "probe", "time_graph", batch)
        outcomes += [outcome for job in jobs for outcome in job.result()]
    AGREEMENT.write(args.out, (gpu | row for row in agreement.rows(outcomes)))
    samples: list[Row] = []
    for _ in range(args.rounds):
        samples += _time_round(engines)
        SERVING.write(args.out, (gpu | row for row in _medians(samples)))
    # This comes last, because the profiler slows a process for good.
    kernels = dict(zip(_KERNELS, _call_all(engines, "probe", "list_graph", 1), strict=True))
    (args.logs / "details.json").write_text(json.dumps({"kernels": kernels, "samples": samples}))


def main() -> None:
    args, start = _arguments(), time.monotonic()
    os.environ.update(ENVIRONMENT)
    args.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        engines = _start_large_engines(Path(scratch), args.logs, start + args.seconds)
        try:
            _measure(args, Path(scratch), engines, start)
        finally:
            for engine in engines:
                engine.stop()
    for table in (AGREEMENT, SERVING):
        print(table.path(args.out).read_text())
    sys.exit(any(row["failure"] for row in AGREEMENT.read(args.out)))


if __name__ == "__main__":
    main()
