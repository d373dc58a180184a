"""Time a whole model, Qwen2.5-1.5B's architecture with random weights, on each contender's layers.

All run the step of `mixgemm generate`. Each has a process of its own: they prepare at once, then
take turns in shuffled rounds, and one that fails or hangs leaves the others' figures standing.
"""

import argparse
import multiprocessing
import random
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench.layers import FLOAT_FORMATS
from bench.tables import RESULTS, Row, Table

MODEL = Table(
    "model",
    ("case",),
    ("format", "contender", "ms", "speedup", "of_step_rate", "peak_mb", "logit_error"),
)
# "serial" is the same step without dependent launch between the products and the other kernels.
CASES = ("decode 1", "decode 16", "prefill", "generate", "decode 1 serial", "decode 16 serial")
# cublas is bf16 holding the format's dequantized weights; no_products is the rest of the step.
CONTENDERS = ("cublas", "mixgemm", "marlin", "humming", "humming_pdl", "no_products")
ANSWER_SECONDS = 15


def serve(connection: Connection, name: str, format: str, args: argparse.Namespace) -> None:
    """Prepares every case, reports on them, and then times whichever it is asked for."""
    try:
        from bench.model_cases import prepare

        timers, reports = prepare(name, format, CASES, args)
        connection.send(reports)
        while True:
            connection.send(timers[connection.recv()]())
    except Exception as failure:
        connection.send(RuntimeError(f"{failure!r:.300}"))
        raise


class Worker:
    def __init__(self, name: str, format: str, args: argparse.Namespace) -> None:
        self.name, self.format = name, format
        self.failure: str | None = None
        self.reports: dict[str, Row] = {case: {} for case in CASES}
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, name, format, args))
        self._process.start()
        theirs.close()

    def await_preparation(self, deadline: float) -> None:
        self.reports = self._ask(None, max(0.0, deadline - time.monotonic())) or self.reports

    def milliseconds(self, case: str) -> Any:
        """None if this contender or this case of it has failed."""
        if self.failure or self.reports[case].get("failure"):
            return None
        return self._ask(case, ANSWER_SECONDS)

    def stop(self) -> None:
        self._process.kill()

    def _ask(self, case: str | None, seconds: float) -> Any:
        try:
            if case is not None:
                self._connection.send(case)
            if not self._connection.poll(seconds):
                raise RuntimeError("ran out of time")
            if isinstance(answer := self._connection.recv(), RuntimeError):
                raise answer
            return answer
        except (RuntimeError, EOFError, OSError) as failure:
            self.failure = str(failure) or "its process ended"
            self.stop()
            return None


def measure(case: str, workers: list[Worker], rounds: int) -> list[Row]:
    times: dict[Worker, list[Any]] = {worker: [] for worker in workers if case in worker.reports}
    for seed in range(rounds):
        for worker in random.Random(seed).sample(list(times), len(times)):
            times[worker].append(worker.milliseconds(case))
    rows = []
    for worker, values in times.items():
        row: Row = {"case": case, "format": worker.format, "contender": worker.name}
        row |= worker.reports[case]
        if None in values:
            row["failure"] = row.get("failure") or worker.failure
        else:
            row["ms"] = statistics.median(values)
        rows.append(row)
    return rows


def compare(rows: list[Row], earlier: list[Row]) -> None:
    """Adds each row's standing against bf16, and generation's against the bare step."""
    timed = [row for row in rows if "ms" in row]
    baselines = {row["format"]: dict(row) for row in timed if row["contender"] == "cublas"}
    steps = {(r["format"], r["contender"]): r.get("ms") for r in earlier if r["case"] == CASES[0]}
    for row in timed:
        if baseline := baselines.get(row["format"]):
            row["speedup"] = baseline["ms"] / row["ms"]
            if "logits" in row:
                error = np.linalg.norm(row["logits"] - baseline["logits"])
                row["logit_error"] = float(error / np.linalg.norm(baseline["logits"]))
        if row["case"] == "generate" and (step := steps.get((row["format"], row["contender"]))):
            row["of_step_rate"] = step / row["ms"]
    for row in rows:
        row.pop("logits", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the folder that bench.fetch wrote")
    parser.add_argument("--out", type=Path, default=RESULTS, help="where model.csv goes")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--formats", nargs="+", choices=FLOAT_FORMATS, default=FLOAT_FORMATS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=600, help="to prepare; then go without")
    parser.add_argument("--rehearse", action="store_true", help="a tiny model on the CPU")
    args = parser.parse_args()

    started = time.monotonic()
    done: list[Row] = []
    entries = [(name, format) for format in args.formats for name in args.contenders]
    entries = [entry for entry in entries if entry != ("no_products", "w8a16")]
    workers = [Worker(name, format, args) for name, format in entries]
    try:
        for worker in workers:
            worker.await_preparation(started + args.seconds)
        print(f"Prepared after {time.monotonic() - started:.0f} s", flush=True)
        MODEL.write(args.out)
        for case in CASES:
            rows = measure(case, workers, args.rounds)
            compare(rows, done)
            MODEL.append(args.out, rows)
            done += rows
    finally:
        for worker in workers:
            worker.stop()
    print(
        MODEL.path(args.out).read_text(), f"Done after {time.monotonic() - started:.0f} s", sep=""
    )


if __name__ == "__main__":
    main()
