"""Compares what engines compute: each against vLLM's default kernels on the same checkpoint."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import and_, eq
from pathlib import Path
from typing import Any

from bench.serving.engine import Setup
from bench.serving.process import EngineProcess
from bench.tables import Row, Table

AGREEMENT = Table(
    "serving_agreement",
    ("model", "mode"),
    (
        "kernels",
        "cache",
        "start_s",
        "our_layers",
        "logprob_deviation",
        "logprob_error",
        "same_tokens",
    ),
)

Outcome = tuple[Setup, dict[str, Any]]


def jobs(folder: Path) -> list[list[Setup]]:
    """The engines of a job start one after another. The longest jobs come first."""
    w4a16 = folder / "w4a16"

    def sharing_a_cache(*kernels: str) -> list[Setup]:
        return [Setup(w4a16, name, "compiled", folder / f"cache-{kernels[0]}") for name in kernels]

    compared = ("mixgemm", "default", "marlin")
    alone = [Setup(folder / model, kernels) for model in ("gptq", "awq") for kernels in compared]
    alone += [Setup(folder / "w8a8", kernels) for kernels in compared[:2]]
    alone += [Setup(folder / "gptq", "mixgemm", mode) for mode in ("batch-invariant", "two-ranks")]
    alone += [Setup(folder / "gptq", kernels, "lora") for kernels in compared[:2]]
    alone += [Setup(folder / "w8a16", kernels) for kernels in compared]
    return [
        sharing_a_cache("default", "mixgemm", "mixgemm"),
        sharing_a_cache("mixgemm", "default", "default"),
        *([setup] for setup in alone),
    ]


def run_job(job: list[Setup], logs: Path, deadline: float) -> list[Outcome]:
    outcomes = []
    for index, setup in enumerate(job):
        earlier = {other.kernels for other in job[:index]}
        cache = "warm" if setup.kernels in earlier else "of other kernels" if earlier else "empty"
        log = logs / f"{setup}-after-{index}.log"
        ranks = range(2 if setup.mode == "two-ranks" else 1)
        engines = [
            EngineProcess(replace(setup, rank=rank), log, deadline, is_small=True) for rank in ranks
        ]
        try:
            starts = [engine.receive() for engine in engines]
            for engine in engines:
                engine.send("outputs")
            outputs = [engine.receive() for engine in engines]
        finally:
            for engine in engines:
                engine.stop()
        outcomes.append((setup, {"cache": cache, "start_s": starts[0]} | (outputs[0] or {})))
    return outcomes


def rows(outcomes: list[Outcome]) -> Iterator[Row]:
    """The error is the standard deviation of the differences in log-probability."""
    defaults: dict[tuple[Path, bool], dict[str, Any]] = {}
    for setup, outputs in outcomes:
        if setup.kernels == "default" and "logprobs" in outputs:
            defaults.setdefault((setup.model, setup.mode == "lora"), outputs)
    for setup, outputs in outcomes:
        row = {"model": setup.model.name, "mode": setup.mode, "kernels": setup.kernels}
        row |= {key: outputs.get(key) for key in ("cache", "start_s", "our_layers")}
        default = defaults.get((setup.model, setup.mode == "lora"))
        if "logprobs" not in outputs:
            row["failure"] = "it failed or ran out of time"
        elif (setup.kernels == "mixgemm") != (outputs["our_layers"] > 0):
            row["failure"] = "it ran on other kernels"
        elif outputs["late_kernels"]:
            row["failure"] = "a request waited for a kernel"
        elif outputs.get("same_in_a_batch") is False:
            row["failure"] = "a batch changed its results"
        yield row | (_compare(outputs, default) if default and "logprobs" in outputs else {})


def _compare(outputs: dict[str, Any], default: dict[str, Any]) -> Row:
    errors = [a - b for a, b in zip(outputs["logprobs"], default["logprobs"], strict=True)]
    continuations = zip(outputs["tokens"], default["tokens"], strict=True)
    return {
        "logprob_deviation": statistics.pstdev(default["logprobs"]),
        "logprob_error": statistics.pstdev(errors),
        "same_tokens": sum(sum(accumulate(map(eq, *pair), and_)) for pair in continuations),
    }
