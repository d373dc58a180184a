"""Times large models in vLLM, and compares small ones' log-probabilities for each format and mode.

All engines start together. The small ones have ended before any timing begins, and the large ones
are then timed in turn. An engine for Llama-3-8B holds about 11 GB in 4 bits and 14 GB in FP8, so
name only as many models as fit the GPU at once. The default is llama3-8b with every check.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.serving import agreement, checkpoints
from bench.serving.agreement import AGREEMENT, CHECKS, Outcome
from bench.serving.engine import BATCHES, Setup
from bench.serving.environment import ENVIRONMENT
from bench.serving.models import TIMED
from bench.serving.process import EngineProcess
from bench.tables import RESULTS, Row, Table, group

_TIMES = ("step_ms", "graph_ms", "first_token_ms", "uncaptured_first_token_ms")
SERVING = Table("serving", ("model", "batch"), ("kernels", *_TIMES, "rounds"))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench serving", description=__doc__)
    parser.add_argument("--time", nargs="+", default=[], choices=TIMED, help="the large models")
    parser.add_argument("--check", nargs="+", default=[], choices=CHECKS, help="the small ones")
    parser.add_argument(
        "--text-model", default=checkpoints.TEXT_MODEL, help="its folder, unless it is cached"
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="the tables to update")
    parser.add_argument(
        "--logs", type=Path, default=Path("build/serving"), help="for this run's logs and tables"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=9, help="small engines that run at once")
    parser.add_argument("--check-seconds", type=float, default=900, help="their time limit")
    parser.add_argument("--seconds", type=float, default=1200, help="the limit on everything")
    args = parser.parse_args()
    if not args.time and not args.check:
        args.time, args.check = ["llama3-8b"], list(CHECKS)
    return args


def _start_large_engines(name: str, folder: Path, logs: Path, end: float) -> list[EngineProcess]:
    model, (config, compared) = folder / name, TIMED[name]
    model.mkdir()
    (model / "config.json").write_text(json.dumps(config))
    setups = (
        Setup(model, kernels, "compiled", model / kernels, {"load_format": "dummy"})
        for kernels in compared
    )
    return [EngineProcess(setup, logs / f"{setup}.log", end, is_small=False) for setup in setups]


def _call_all(engines: list[EngineProcess], method: str, *arguments: object) -> list[object]:
    for engine in engines:
        engine.send(method, *arguments)
    return [engine.receive() for engine in engines]


def _check(
    args: argparse.Namespace, folder: Path, engines: list[EngineProcess], deadline: float
) -> list[Outcome]:
    """Each small engine starts as soon as its checkpoint has been written."""
    checkpoints.write_adapter(folder / "lora")
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = []
        for job in agreement.jobs(args.check, folder):
            try:
                if not job[0].model.exists():
                    checkpoints.write_checkpoint(job[0].model, args.text_model)
            except (Exception, SystemExit):  # Its engines will fail, and the others still count.
                traceback.print_exc()
            jobs.append(pool.submit(agreement.run_job, job, args.logs, deadline))
        starts = [engine.receive() for engine in engines]
        outcomes = [
            (engine.setup, {"cache": "empty", "start_s": seconds} | (outputs or {}))
            for engine, seconds, outputs in zip(
                engines, starts, _call_all(engines, "outputs"), strict=True
            )
        ]
        for batch in BATCHES:  # A warm-up.
            _call_all(engines, "probe", "time_graph", batch)
        return outcomes + [outcome for job in jobs for outcome in job.result()]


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
        | {name: statistics.median(s[name] for s in rounds) for name in rounds[0].keys() & _TIMES}
        | {"rounds": len(rounds)}
        for rounds in group(samples, ("model", "batch", "kernels")).values()
    ]


def _measure(
    args: argparse.Namespace, folder: Path, engines: list[EngineProcess], start: float
) -> None:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
    gpu = {"gpu": subprocess.check_output(query, text=True).strip()}
    outcomes = _check(args, folder, engines, start + min(args.check_seconds, args.seconds))
    AGREEMENT.write(args.logs, (gpu | row for row in agreement.rows(outcomes)))
    samples: list[Row] = []
    for _ in range(args.rounds):
        samples += _time_round(engines)
        SERVING.write(args.logs, (gpu | row for row in _medians(samples)))
    # This comes last, because the profiler slows a process for good.
    graphs = _call_all(engines, "probe", "list_graph", 1)
    details = {
        "kernels": {str(e.setup): graph for e, graph in zip(engines, graphs, strict=True)},
        "samples": samples,
        "answers": {str(setup): got["answers"] for setup, got in outcomes if "answers" in got},
    }
    (args.logs / "details.json").write_text(json.dumps(details, indent=1))


def main() -> None:
    args, start = _arguments(), time.monotonic()
    os.environ.update(ENVIRONMENT)
    for table in (AGREEMENT, SERVING):
        table.write(args.logs)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        engines: list[EngineProcess] = []
        try:
            for name in dict.fromkeys(args.time):
                engines += _start_large_engines(
                    name, Path(scratch), args.logs, start + args.seconds
                )
            _measure(args, Path(scratch), engines, start)
        finally:
            for engine in engines:
                engine.stop()
    for table in (AGREEMENT, SERVING):
        print(table.path(args.logs).read_text())
        table.merge(args.logs, args.out)
    sys.exit(any(row["failure"] for row in AGREEMENT.read(args.logs)))


if __name__ == "__main__":
    main()
