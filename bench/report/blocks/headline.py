"""The README's figures, and the name of the GPU that the figures pages give."""

from collections.abc import Sequence

from bench.report.figures import SERVING_BATCHES, Results
from bench.report.markdown import means, table
from bench.report.ratios import Ratios, of_cases
from bench.tables import TIMES

_ISOLATED = TIMES[1]


def headline(results: Results) -> str:
    def row(what: str, rival: str, tokens: Sequence[int], ratios: Sequence[Ratios]) -> list[str]:
        figures = [means([each]) for each in ratios]
        if not all(figures):
            return [what]
        rival += ", timed in another run" * any(each.recorded for each in ratios)
        return [what, rival, ", ".join(map(str, tokens)), ", ".join(figures)]

    def decode_speedup(batch: int) -> Ratios:
        ours, theirs = (
            results.token_time("qwen2.5-1.5b", f"replay {batch}", contender)
            for contender in ("w4a16", "bf16_merged")
        )
        return of_cases({"": theirs / ours if ours and theirs else None})

    dense, mixture, batches = (1, 16, 256, 4096), (1, 32, 512, 4096), (1, 16)
    rows = [
        row(
            "[A linear layer](docs/figures/dense.md)",
            "the best peer",
            dense,
            [results.speedups(["w4a16"], [m], _ISOLATED) for m in dense],
        ),
        row(
            "[A mixture-of-experts layer](docs/figures/experts.md)",
            "the best peer",
            mixture,
            [results.expert_speedups("int4", [m], _ISOLATED) for m in mixture],
        ),
        row(
            "[Llama-3-8B decoding in vLLM](docs/figures/models.md#serving-with-vllm)",
            "vLLM's default kernels",
            SERVING_BATCHES,
            [results.serving_speedups("llama3-8b", [b], "step_ms") for b in SERVING_BATCHES],
        ),
        row(
            "[Qwen2.5-1.5B decoding in PyTorch](docs/figures/models.md#generating-text)",
            "bfloat16 on the same path",
            batches,
            [decode_speedup(batch) for batch in batches],
        ),
    ]
    return table(["W4A16", "Against", "Tokens at once", "Speedup"], rows)


def gpu(results: Results) -> str:
    return f"Measured on: {', '.join(results.gpus)}." if results.gpus else ""


BLOCKS = (headline, gpu)
