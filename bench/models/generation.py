"""Time generation by whole models with random weights, in milliseconds per token.

Each model has a process of its own. They prepare at once and then take turns in shuffled rounds,
and one that fails or hangs leaves the others' figures standing.
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.models.builds import ARCHITECTURES, CONTENDERS
from bench.models.cases import prepare
from bench.tables import MODEL, RESULTS, Row

# `model.generate` and `mixgemm.torch.generate`, with the size of the batch.
CASES = ("eager 1", "replay 1", "replay 16")
ANSWER_SECONDS = 15


def serve(
    connection: Connection, architecture: str, contender: str, args: argparse.Namespace
) -> None:
    """Prepares every case, reports on them, and then times whichever it is asked for."""
    try:
        timers, reports = prepare(architecture, contender, args)
        connection.send(reports)
        while True:
            connection.send(timers[connection.recv()]())
    except Exception as failure:
        connection.send(RuntimeError(f"{failure!r:.300}"))
        raise


class Worker:
    def __init__(self, architecture: str, contender: str, args: argparse.Namespace) -> None:
        self.architecture, self.contender = architecture, contender
        self.failure: str | None = None
        self.reports: dict[str, Row] = {case: {} for case in args.cases}
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, architecture, contender, args))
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
    for worker in times:
        worker.milliseconds(case)  # A model keeps only its latest step, so this may build another.
    for seed in range(rounds):
        for worker in random.Random(seed).sample(list(times), len(times)):
            times[worker].append(worker.milliseconds(case))
    rows = []
    for worker, values in times.items():
        row: Row = {"architecture": worker.architecture, "contender": worker.contender}
        row |= {"case": case} | worker.reports[case]
        if None in values:
            row["failure"] = row.get("failure") or worker.failure
        else:
            row["ms"] = statistics.median(values)
        rows.append(row)
    return rows


def compare(rows: list[Row]) -> None:
    """Adds each row's standing against its architecture in bf16."""
    baselines = {row["architecture"]: row.get("ms") for row in rows if row["contender"] == "bf16"}
    for row in rows:
        if "ms" in row and (baseline := baselines.get(row["architecture"])):
            row["speedup"] = baseline / row["ms"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("architectures", nargs="+", choices=ARCHITECTURES, help="all are on the GPU at once")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS[:2])
    add("--cases", nargs="+", choices=CASES, default=CASES)
    add("--peers", type=Path, help="the folder that `fetch` wrote")
    add("--out", type=Path, default=RESULTS, help="where model.csv is brought up to date")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=600, help="to prepare; then go without")
    add("--rehearse", action="store_true", help="tiny models on the CPU")
    args = parser.parse_args()

    started, rows = time.monotonic(), []
    workers = [Worker(*entry, args) for entry in product(args.architectures, args.contenders)]
    try:
        for worker in workers:
            worker.await_preparation(started + args.seconds)
        print(f"Prepared after {time.monotonic() - started:.0f} s", flush=True)
        for case in args.cases:
            measured = measure(case, workers, args.rounds)
            compare(measured)
            rows += measured
    finally:
        for worker in workers:
            worker.stop()
        with tempfile.TemporaryDirectory() as folder:
            MODEL.write(Path(folder), rows)
            MODEL.merge(Path(folder), args.out)
    print(f"{MODEL.path(args.out).read_text()}Done after {time.monotonic() - started:.0f} s")
