"""A measurement goes on after a cell that raises, kills its process or hangs."""

import os
import time

import pytest

torch = pytest.importorskip("torch")

from bench import tables  # noqa: E402
from bench.dense import counters  # noqa: E402
from bench.harness import session  # noqa: E402

TABLE = tables.Table("trial", ("m",), ("contender",))

# The children that these tests fork never use the threads that PyTorch has started.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def measure(m):
    yield {"contender": "first"}
    if m == 1:
        raise ValueError("refused")
    if m == 2:
        os._exit(3)
    if m == 3:
        time.sleep(30)
    if m == 4:
        with session.suspecting("faulty"):
            os._exit(3)


def test_failures_are_recorded_and_the_rest_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "none")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    session.run(session.Plan(TABLE, [(m,) for m in range(1, 6)], measure), tmp_path, patience=1)
    rows = TABLE.read(tmp_path)
    assert {row["m"] for row in rows if row["contender"]} == {1, 2, 3, 4, 5}
    assert {row["m"]: row["failure"] for row in rows if row["failure"]} == {
        1: "ValueError: refused",
        2: "crashed (3)",
        3: "hung",
        4: "RuntimeError: faulty crashed or hung earlier",
    }


def test_each_contender_has_the_whole_patience(tmp_path, monkeypatch):
    def slow_contenders(_):
        for name in "abc":
            with session.suspecting(name):
                time.sleep(0.4)
        yield {"contender": "last"}

    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "none")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    session.run(session.Plan(TABLE, [(1,)], slow_contenders), tmp_path, patience=1)
    assert [(row["contender"], row["failure"]) for row in TABLE.read(tmp_path)] == [("last", None)]


def test_counters_come_from_each_calls_longest_kernel():
    def kernel(number, name, duration, blocks):
        values = {
            counters.DURATION: duration,
            counters.BLOCKS: blocks,
            counters.ALL_CYCLES: "32,000",
            counters.MAX_CYCLES: "2,000",
            counters.OCCUPANCY: "6.25",
            counters.DRAM_RATE: "350,000,000,000.00",
        }
        return [f'"{number}","{name}","{metric}","{value}"' for metric, value in values.items()]

    lines = [
        "==PROF== Connected to process 1",
        '"ID","Kernel Name","Metric Name","Metric Value"',
        *kernel(0, "void copy<8, 1>(Params)", "900", 1),
        *kernel(1, "void mma<16, 128>(Params)", "9,200", 16),
        *kernel(2, "void vectorized_elementwise_kernel<4, neg>()", "99,000", 1),
    ]
    assert counters.parse("\n".join(lines)) == [
        {"blocks": 16, "busy_sms": 16, "occupancy_percent": 6.25, "dram_gb_per_s": 350}
    ]


def test_a_compressed_table_is_compressed_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "none")
    table = TABLE._replace(compressed=True)
    cells = [(m,) for m in range(200)]
    session.run(session.Plan(table, cells, lambda _: [{"contender": "one"}]), tmp_path, patience=9)
    assert [(row["m"], row["contender"]) for row in table.read(tmp_path)] == [
        (m, "one") for m in range(200)
    ]
    assert (tmp_path / "trial.csv.gz").stat().st_size < 1000
