"""Tables of whole vLLM engines."""

from bench.report.figures import SERVING_BATCHES, Results
from bench.report.labels import SERVED_MODELS, SERVING_KERNELS, served_label
from bench.report.markdown import table
from bench.serving.__main__ import SERVING
from bench.serving.agreement import AGREEMENT
from bench.tables import group


def serving(results: Results) -> str:
    rows = []
    for (model, kernels), timed in group(results.rows[SERVING], ("model", "kernels")).items():
        by_batch = {row["batch"]: row for row in timed}
        if by_batch.keys() >= set(SERVING_BATCHES):
            times = [by_batch[batch] for batch in SERVING_BATCHES]
            uncaptured = times[0]["uncaptured_first_token_ms"]
            rows.append(
                [
                    served_label(model),
                    SERVING_KERNELS.get(kernels, kernels),
                    *(f"{row['step_ms']:.2f} ({row['graph_ms']:.2f})" for row in times),
                    *(f"{row['first_token_ms']:.0f}" for row in times),
                    f"{uncaptured:.0f}" if uncaptured else "",
                ]
            )
    first, *others = SERVING_BATCHES
    header = ["Model", "Kernels", f"Step, batch {first}", *others]
    return table([*header, f"First token, batch {first}", *others, "Uncaptured"], rows)


def starting(results: Results) -> str:
    rows = []
    for cache in "empty", "warm":
        for model, times in results.start_times(cache).items():
            label = served_label(model) + ", two blocks" * (model not in SERVED_MODELS)
            rows.append([label, cache, *(f"{time:.1f}" for time in times)])
    return table(["Model", "Caches", "mixgemm", "vLLM's default"], rows)


def agreement(results: Results) -> str:
    """Of several starts of one engine, the largest error is shown."""
    rows = []
    for (model, mode), runs in group(results.rows[AGREEMENT], ("model", "mode")).items():
        compared = [run for run in runs if run["logprob_error"] is not None]
        errors = [
            max((run["logprob_error"] for run in compared if run["kernels"] == name), default=None)
            for name in ("mixgemm", "marlin")
        ]
        if errors[0] is not None:
            texts = ["" if error is None else f"{error:.2g}" for error in errors]
            rows.append([served_label(model), mode, *texts])
    return table(["Checkpoint", "Mode", "mixgemm", "Marlin"], rows)


BLOCKS = (serving, starting, agreement)
