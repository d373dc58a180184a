"""Compares what engines compute: each against vLLM's default kernels on the same checkpoint."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import and_, eq
from pathlib import Path
from typing import Any

import numpy as np

from bench.serving.engine import SPLIT_MODES, Setup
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

_PAIR = ("mixgemm", "default")
_TRIO = (*_PAIR, "marlin")  # Marlin's difference from the default is the yardstick for ours.
_OURS = _PAIR[:1]

# Each check's checkpoints, with their modes and the kernels that run in them.
CHECKS: dict[str, list[tuple[str, str, tuple[str, ...]]]] = {
    "text": [("smollm", "text", _PAIR)],
    "caches": [],  # Its engines depend on each other, so `jobs` lists them.
    "experts": [
        ("gpt-oss", "eager", _TRIO),
        *(("gpt-oss", mode, _OURS) for mode in SPLIT_MODES),
        ("moe-w4a16", "eager", _TRIO),
        *(("moe-w4a16", mode, _OURS) for mode in SPLIT_MODES),
        *((f"moe-{name}", "eager", _PAIR) for name in ("fp8-block", "modelopt-nvfp4", "w8a8")),
    ],
    "floats": [
        ("modelopt-fp8", "compiled", _PAIR),
        ("fp8", "eager", _TRIO),
        *((name, "eager", _PAIR) for name in ("fp8-block", "mxfp4", "nvfp4", "modelopt-nvfp4")),
    ],
    "integers": [
        *((name, "eager", _TRIO) for name in ("gptq", "awq", "w8a16")),
        ("w8a8", "eager", _PAIR),
        *(("gptq", mode, _OURS) for mode in ("batch-invariant", "two-ranks")),
        ("gptq", "lora", _PAIR),
    ],
}
# A wrong weight gives an error near the deviation itself, and rounding gives about a twentieth.
_MAX_RELATIVE_ERROR = 0.25
# Many random blocks amplify FP8's rounding past that, in Marlin's engine too.
_MAX_OVER_MARLIN = 1.25


def jobs(checks: list[str], folder: Path) -> list[list[Setup]]:
    """The engines of a job start one after another. The longest jobs come first."""

    def sharing_a_cache(*kernels: str) -> list[Setup]:
        cache = folder / f"cache-{kernels[0]}"
        return [Setup(folder / "w4a16", name, "compiled", cache) for name in kernels]

    chains = [
        sharing_a_cache("default", "mixgemm", "mixgemm"),
        sharing_a_cache("mixgemm", "default", "default"),
    ]
    alone = [
        Setup(folder / model, kernels, mode, folder / f"cache-{model}-{mode}-{kernels}")
        for check in CHECKS
        if check in checks
        for model, mode, compared in CHECKS[check]
        for kernels in compared
    ]
    alone.sort(key=lambda setup: setup.mode != "compiled")
    return [*(chains if "caches" in checks else []), *([setup] for setup in alone)]


def run_job(job: list[Setup], logs: Path, deadline: float) -> list[Outcome]:
    outcomes = []
    for index, setup in enumerate(job):
        earlier = {other.kernels for other in job[:index]}
        cache = "warm" if setup.kernels in earlier else "of other kernels" if earlier else "empty"
        log = logs / f"{setup}-after-{index}.log"
        ranks = range(2 if setup.mode in SPLIT_MODES else 1)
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
    references: dict[tuple[Path, bool], dict[str, Any]] = {}
    for kernels in ("default", "marlin"):  # Marlin stands in where the default did not run.
        for setup, outputs in outcomes:
            if setup.kernels == kernels and "logprobs" in outputs:
                references.setdefault((setup.model, setup.mode == "lora"), outputs)
    compared = []
    for setup, outputs in outcomes:
        row = {"model": setup.model.name, "mode": setup.mode, "kernels": setup.kernels}
        row |= {key: outputs.get(key) for key in ("cache", "start_s", "our_layers")}
        reference = references.get((setup.model, setup.mode == "lora"))
        row |= _compare(outputs, reference) if reference and "logprobs" in outputs else {}
        compared.append(row)
    for (setup, outputs), row in zip(outcomes, compared, strict=True):
        yield row | {"failure": _failure(setup, outputs) or disagreement(row, compared)}


def disagreement(row: Row, others: list[Row]) -> str | None:
    if row.get("logprob_error") is None:
        return "nothing ran to compare it with"
    bounds = [
        _MAX_OVER_MARLIN * (other.get("logprob_error") or 0)
        for other in others
        if (other["model"], other["kernels"]) == (row["model"], "marlin")
    ]
    bound = max([_MAX_RELATIVE_ERROR * row["logprob_deviation"], *bounds])
    return None if row["logprob_error"] <= bound else "its results differ"


def _failure(setup: Setup, outputs: dict[str, Any]) -> str | None:
    if "logprobs" not in outputs:
        return "it failed or ran out of time"
    if outputs["obstacles"]:
        return f"a layer stayed with vLLM: {outputs['obstacles'][0]}"
    if (setup.kernels == "mixgemm") != (outputs["our_layers"] > 0):
        return "it ran on other kernels"
    if outputs["late_kernels"]:
        return "a request waited for a kernel"
    if outputs.get("same_in_a_batch") is False:
        return "a batch changed its results"
    if outputs.get("answers_right") is False:
        return "it gave a wrong answer"
    return None


def _compare(outputs: dict[str, Any], default: dict[str, Any]) -> Row:
    errors = [a - b for a, b in zip(outputs["logprobs"], default["logprobs"], strict=True)]
    continuations = zip(outputs["tokens"], default["tokens"], strict=True)
    return {
        "logprob_deviation": float(np.std(default["logprobs"])),
        "logprob_error": float(np.std(errors)),
        "same_tokens": sum(sum(accumulate(map(eq, *pair), and_)) for pair in continuations),
    }
