"""The targets of whole models."""

from collections.abc import Iterator
from functools import partial

from bench import tables
from bench.report.figures import SERVING_BATCHES, Results
from bench.report.ratios import Ratios, of_cases
from bench.report.targets.target import Target

# For each model: the column of times, the rivals, and a goal for each of SERVING_BATCHES.
SERVING_GOALS = {
    "llama3-8b": ("step_ms", ("default", "marlin", "humming"), (1.33, 1.2, 1.2)),
    "llama3-8b-fp8": ("step_ms", ("default",), (1.1, 1.1, 1.1)),
    "qwen3-moe-8": ("graph_ms", ("default",), (1.4, 1.2, 1.2)),
}
# Milliseconds per token in int4. Qwen2.5's is that of release 1d9c82c.
_TOKEN_TIMES = {"qwen3-1.7b": 1.5, "qwen3-8b": 3.1, "qwen2.5-1.5b": 0.812}
EAGER_ARCHITECTURES = ("qwen3-1.7b", "qwen3-8b", "gemma3-4b", "mistral-7b", "qwen3-30b-a3b")


def serving(results: Results) -> Iterator[Target]:
    for model, (column, rivals, goals) in SERVING_GOALS.items():
        speedups = partial(results.serving_speedups, model)
        what = f"{column.removesuffix('_ms')} over the {'best peer' if rivals[1:] else 'default'}"
        for batch, goal in zip(SERVING_BATCHES, goals, strict=True):
            ratios = speedups([batch], column, rivals)
            yield Target(f"{model} batch {batch} {what}", [ratios], [goal])
        prefill = speedups(SERVING_BATCHES, "first_token_ms")
        yield Target(f"{model} prefill over the default", [prefill], [1], every_case=True)
    starts = {model: ours / theirs for model, (ours, theirs) in results.start_times("warm").items()}
    name = "Time to start with a warm cache against the default"
    yield Target(name, [Ratios(starts, True)], [1.1], at_most=True, every_case=True)


def pytorch(results: Results) -> Iterator[Target]:
    for architecture in EAGER_ARCHITECTURES:
        ours, theirs = (results.token_time(architecture, "eager 1", c) for c in ("w4a16", "bf16"))
        speedup = of_cases({architecture: theirs / ours if ours and theirs else None})
        yield Target(f"{architecture} model.generate over bf16", [speedup], [1])
    for architecture, goal in _TOKEN_TIMES.items():
        time = of_cases({architecture: results.token_time(architecture, "replay 1", "w4a16")})
        yield Target(f"{architecture} ms per replayed token", [time], [goal], at_most=True)
    for name, figure, goal in (
        ("QuantLinear's host time against nn.Linear's", "host_time", 1),
        ("Backward pass's time against bf16", "backward", 1.4),
        ("The same on the GPU alone", "backward_on_gpu", 1.4),
        ("LoRA step's time against bf16", "lora_step", 1.25),
        ("LoRA step's memory against bf16", "lora_memory", 1),
    ):
        rows = [row for row in results.rows[tables.TRAINING] if row["figure"] == figure]
        ratios = of_cases({row["case"]: row["ratio"] for row in rows})
        yield Target(name, [ratios], [goal], at_most=True, every_case=True)
    loads = of_cases({row["format"]: row["load_over_read"] for row in results.rows[tables.LOADING]})
    name = "Time to load a checkpoint against reading it"
    yield Target(name, [loads], [2], at_most=True, every_case=True)
