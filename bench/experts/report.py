"""Print the speedups in results/experts.csv over the peers' recorded times, beside the targets."""

import argparse
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from bench import tables
from bench.experts.shapes import FORMATS, LAYERS, TOKENS
from bench.tables import TIMES, Row

# Chained and isolated, for each of TOKENS.
_FOUR_BITS = ((1.7, 1.55), (1.2, 1.18), (1.2, 1.18), (1.25, 1.25), (1.25, 1.25), (1.2, 1.2))
_FP8 = ((1.35, 1.3), (1.05, 1.05), (1.05, 1.05), (1.05, 1.05), (1.1, 1.1), (1.1, 1.1))
TARGETS = {"int4": _FOUR_BITS, "mxfp4": _FOUR_BITS, "fp8_block": _FP8}


def speedups(ours: Sequence[Row], peers: Sequence[Row], m: int, mode: str) -> Iterator[float]:
    """For each layer, the best of these peers' times over ours."""
    for layer in LAYERS:
        theirs, mine = (
            min(row[mode] for row in rows if (row["layer"], row["m"]) == (layer, m))
            for rows in (peers, ours)
        )
        yield theirs / mine


def table_row(title: str, ours: Sequence[Row], peers: Sequence[Row]) -> str:
    """Geometric means over the layers, and then the worst layer in either mode."""
    cells = []
    for m in TOKENS:
        chained, isolated = (list(speedups(ours, peers, m, mode)) for mode in TIMES)
        means = f"{geometric_mean(chained):.2f} / {geometric_mean(isolated):.2f}"
        cells.append(f"{means} ({min(chained + isolated):.2f})")
    return _line(title, cells)


def _line(title: str, cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, (title, *cells)))} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    ours = tables.group(tables.EXPERTS.read(tables.RESULTS), ("format", "arch", "routing"))
    peers = tables.group(tables.EXPERT_PEERS.read(tables.RESULTS), ("format",))
    print(_line("Tokens", TOKENS), "|---" * (len(TOKENS) + 1) + "|", sep="\n")
    for format in FORMATS:
        print(table_row(format, ours[format, 90, "even"], peers[format,]))
        print(_line("*target*", [f"*{a} / {b}*" for a, b in TARGETS[format]]))
    marlin = [row for row in peers["int4",] if row["contender"] == "marlin"]
    print(table_row("int4 held to sm_80, over Marlin", ours["int4", 80, "even"], marlin))
    print(
        table_row(
            "int4 skewed, over itself even", ours["int4", 90, "skewed"], ours["int4", 90, "even"]
        )
    )
