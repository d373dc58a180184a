"""Writes a fit into the source tree, since an installed copy would lose it at the next install."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from mixgemm.dispatch.tile_arrays import Values

_DISPATCH = Path(__file__).parents[2] / "python/mixgemm/dispatch"


def write_costs(name: str, terms: Sequence[str], rows: Mapping[str, Values]) -> None:
    with (_DISPATCH / name).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["tile", *terms])
        writer.writerows([key, *(f"{w:.3g}" for w in rows[key])] for key in sorted(rows))
