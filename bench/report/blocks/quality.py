"""Tables of perplexity and of the error of logits."""

from collections.abc import Mapping

from bench import tables
from bench.report.figures import Results
from bench.report.labels import PERPLEXITY_FORMATS, PERPLEXITY_METHODS
from bench.report.markdown import table


def _perplexities(results: Results, title: str, labels: Mapping[str, str]) -> str:
    rows = []
    for name, label in labels.items():
        if row := results.row(tables.PERPLEXITY, name):
            value = row["perplexity"]
            rows.append([label, f"{value:,.{2 if value < 100 else 0}f}"])
    return table([title, "Perplexity"], rows)


def perplexity(results: Results) -> str:
    return _perplexities(results, "Format", PERPLEXITY_FORMATS)


def methods(results: Results) -> str:
    return _perplexities(results, "W4A16", PERPLEXITY_METHODS)


def logits(results: Results) -> str:
    return table(
        ["Device", "Format", "Blocks", "Type", "mixgemm", "PyTorch"],
        [
            [
                *(row["gpu"], row["format"].upper(), row["blocks"], row["dtype"]),
                *(f"{row[c]:.1e}".replace("e-0", "e-") if row[c] else "" for c in _ERRORS),
            ]
            for row in results.rows[tables.LOGITS] + results.rows[tables.EXCERPT_LOGITS]
        ],
    )


_ERRORS = "error", "float_error"

BLOCKS = (perplexity, methods, logits)
