"""Runs a measurement cell by cell, writing rows as they come and outliving any cell's failure.

A kernel that faults leaves its process's CUDA context unusable, and one that hangs never returns.
So cells run in a forked child, which is replaced if it dies; the parent never touches the GPU.
"""

import argparse
import ctypes
import functools
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.tables import RESULTS, Row, Table
from mixgemm.tuning.recorders import Torch
from mixgemm.tuning.timer import Timer

MAX_RESTARTS = 6
PATIENCE, COMPILING_PATIENCE = 40, 180  # seconds before a cell or a contender counts as hung

Cell = tuple[Any, ...]

_FORK = multiprocessing.get_context("fork")
_position = _FORK.RawValue(ctypes.c_int)
_suspect = _FORK.RawArray(ctypes.c_char, 256)
_patience = 0  # Only a child sets it, and an alarm of 0 seconds is none.
_barred: set[str] = set()


class Plan(NamedTuple):
    """`measure(*cell)` gives a cell's rows; `prepare` runs first in each child."""

    table: Table
    cells: Sequence[Cell]
    measure: Callable[..., Iterable[Row]]
    prepare: Callable[[], object] = lambda: None
    patience: int = PATIENCE


@functools.cache
def timer() -> Timer:
    return Timer(Torch())


@contextmanager
def suspecting(name: str) -> Iterator[None]:
    """If the process dies inside, its cell is tried again, and `name` is refused from then on."""
    if name in _barred:
        raise RuntimeError(f"{name} crashed or hung earlier")
    _suspect.value = name.encode()
    signal.alarm(_patience)
    try:
        yield
    finally:
        _exit_if_gpu_is_lost()
        _suspect.value = b""


def describe(failure: Exception) -> str:
    return " ".join(f"{type(failure).__name__}: {failure}".split())[:300]


def run(plan: Plan, folder: Path, patience: int) -> None:
    started = time.monotonic()
    plan.table.write(folder)
    _position.value = 0
    for _ in range(MAX_RESTARTS + 1):
        _suspect.value = b""
        child = _FORK.Process(target=_work, args=(plan, folder, patience))
        child.start()
        child.join()
        if _position.value >= len(plan.cells):
            break
        cell = plan.cells[_position.value]
        cause = "hung" if child.exitcode == -signal.SIGALRM else f"crashed ({child.exitcode})"
        if suspect := _suspect.value.decode():
            print(f"{plan.table.name} {cell}: {suspect} {cause}", flush=True)
            _barred.add(suspect)
        else:
            _record(plan.table, folder, cell, {"failure": cause})
            _position.value += 1
    plan.table.compact(folder)
    done = f"{_position.value} of {len(plan.cells)} cells in {time.monotonic() - started:.0f} s"
    print(f"{plan.table.path(folder)}: {done}", flush=True)


def run_all(
    args: argparse.Namespace, planners: Iterable[Callable[[argparse.Namespace], Plan]]
) -> None:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["MIXGEMM_TUNING_DIR"] = empty  # "automatic" means the cost model
        for planner in planners:
            plan = planner(args)
            if cells := [cell for cell in plan.cells if _is_wanted(plan.table, cell, args)]:
                run(plan._replace(cells=cells), args.out, args.patience or plan.patience)
            else:
                print(f"{plan.table.name}: no cell passes the filters")


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every measurement takes."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--out", type=Path, default=RESULTS, help="the folder for the table, which is replaced")
    add("--peers", type=Path, help="the folder that `fetch` wrote")
    add("--formats", dest="format", nargs="+", help="only these formats")
    add("--layers", dest="layer", nargs="+", help="only layers whose names start so")
    add("--m", type=int, nargs="+", help="only these numbers of tokens")
    add("--figures", dest="figure", nargs="+", help="only these of overheads or rowwise")
    add("--contenders", nargs="+", help="only these, in grid, formats and experts")
    add("--routings", dest="routing", nargs="+", choices=("even", "skewed"), help="in experts")
    add("--arch", type=int, nargs="+", choices=(80, 90), help="in experts and the sweeps")
    add("--candidates", type=int, help="in selection, only this many of the best-ranked tiles")
    add("--patience", type=int, help="seconds before a cell or a contender counts as hung")
    return parser


def _is_wanted(table: Table, cell: Cell, args: argparse.Namespace) -> bool:
    return all(
        value.startswith(tuple(wanted)) if column == "layer" else value in wanted
        for column, value in zip(table.cell, cell, strict=True)
        if (wanted := getattr(args, column, None))
    )


def _work(plan: Plan, folder: Path, patience: int) -> None:
    global _patience
    _patience = patience
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # fatal even while blocked in the driver
    plan.prepare()
    gpu = torch.cuda.get_device_name()
    for cell in plan.cells[_position.value :]:
        signal.alarm(patience)
        try:
            for row in plan.measure(*cell):
                _record(plan.table, folder, cell, {"gpu": gpu, **row})
                signal.alarm(patience)
        except Exception as failure:
            traceback.print_exc(limit=-3)
            _exit_if_gpu_is_lost()
            _record(plan.table, folder, cell, {"gpu": gpu, "failure": describe(failure)})
        _position.value += 1


def _record(table: Table, folder: Path, cell: Cell, row: Row) -> None:
    table.append(folder, [dict(zip(table.cell, cell, strict=True)) | row])
    if row.get("failure"):
        print(f"{table.name} {cell} {row.get('contender', '')}: {row['failure']}", flush=True)


def _exit_if_gpu_is_lost() -> None:
    try:
        torch.cuda.synchronize()
    except RuntimeError as failure:
        print(describe(failure), flush=True)
        os._exit(1)
