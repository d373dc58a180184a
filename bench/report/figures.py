"""The arithmetic: ratios of times that were measured together, and their means."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bench import tables
from bench.harness.layers import (
    FLOAT_FORMATS,
    LAYERS,
    QWEN_LAYERS,
    SCALES_LAYERS,
    SMOOTHNESS_LAYERS,
)
from bench.models.checkpoints import LOADING
from bench.peers import peers_of
from bench.tables import TIMES, Row, Table, group
from mixgemm.dispatch.tile import FAMILIES, parse_tile

OURS = "mixgemm"
BEST_PEER, BEST_QUANTIZED_PEER = "best peer", "best quantized peer"
OUR_FASTEST = "our fastest kernel"
SELECTION_CELLS = 120
REPORTED = (*tables.MEASURED, LOADING)


class Ratios(NamedTuple):
    """Ratios by case. They are incomplete if a case, or a contender in one, is missing."""

    values: dict[str, float]
    complete: bool

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.values.values())

    def inverse(self) -> "Ratios":
        return Ratios({case: 1 / value for case, value in self.values.items()}, self.complete)


class Results:
    """The tables of one folder. A mode is a column of times: chained or isolated."""

    def __init__(self, folder: Path) -> None:
        everything = {table: table.read(folder) for table in (*REPORTED, tables.TRTLLM)}
        self.failures = [
            (t, row) for t, rows in everything.items() for row in rows if row["failure"]
        ]
        self.rows = {t: [row for row in everything[t] if not row["failure"]] for t in everything}
        self.gpus = sorted({row["gpu"] for table in tables.MEASURED for row in self.rows[table]})
        recorded = [row for row in self.rows[tables.TRTLLM] if row["gpu"] in self.gpus]
        self._grid = group(self.rows[tables.GRID] + recorded, tables.GRID.cell)

    def cell(self, format: str, layer: str, m: int) -> dict[str, Row]:
        """By contender. Our automatic tile also stands for its family."""
        cell = _by_contender(self._grid.get((format, layer, m), []))
        if OURS in cell:
            cell[f"{OURS}_{parse_tile(cell[OURS]['tile']).family}"] = cell[OURS]
        return cell

    def speedups(
        self,
        formats: Sequence[str],
        tokens: Sequence[int],
        mode: str,
        over: str = BEST_PEER,
        contender: str = OURS,
        layers: Iterable[str] = LAYERS,
    ) -> Ratios:
        """The time of `over`, a contender or the fastest of a named set, over `contender`'s."""
        values, complete = {}, True
        for format, layer, m in product(formats, layers, tokens):
            cell = self.cell(format, layer, m)
            rivals = _rivals(over, format, m, cell)
            complete &= all(name in cell for name in (contender, *rivals))
            if contender in cell and (times := [cell[r][mode] for r in rivals if r in cell]):
                case = [format] * (len(formats) > 1) + [layer] + [f"M={m}"] * (len(tokens) > 1)
                values[" ".join(case)] = min(times) / cell[contender][mode]
        return Ratios(values, complete)

    def costs(self, formats: Sequence[str], tokens: Sequence[int], mode: str, name: str) -> Ratios:
        """A variant's time over that of the plain automatic call."""
        return self.speedups(formats, tokens, mode, OURS, f"{OURS}_{name}").inverse()

    def against_baseline(self, table: Table, figure: str) -> Ratios:
        rows = [row for row in self.rows[table] if row["figure"] == figure]
        failed = any(row.get("figure") == figure for _, row in self.failures)
        return Ratios({str(r["case"]): r["measured"] / r["baseline"] for r in rows}, not failed)

    def loading(self) -> Ratios:
        return Ratios({row["format"]: row["load_over_read"] for row in self.rows[LOADING]}, True)

    def steps(self, mode: str) -> Ratios:
        """The time at each step over that of one token fewer, where both were timed in full."""
        timed = [row for row in self.rows[tables.SMOOTHNESS] if row[mode]]
        values = {}
        for (format, layer, step), sides in group(timed, ("format", "layer", "step")).items():
            times = {row["m"]: row[mode] for row in sides}
            if len(times) == 2:
                values[f"{format} {layer} M={step}"] = times[step] / times[step - 1]
        cells = len(group(timed, tables.SMOOTHNESS.cell))
        failed = any(table == tables.SMOOTHNESS for table, _ in self.failures)
        return Ratios(values, cells == len(FLOAT_FORMATS) * len(SMOOTHNESS_LAYERS) and not failed)

    def regrets(self, m: int | None = None) -> Ratios:
        """The automatic tile's time over the best tile's; a time is the mean of the two modes.

        Cases are numbered rather than named, so that nobody is led to fit the model to them.
        """
        cells, values = group(self.rows[tables.SELECTION], tables.SELECTION.cell), {}
        for number, ((format, _, tokens), rows) in enumerate(cells.items(), 1):
            automatic = _by_contender(rows).get("automatic")
            if automatic and m in (None, tokens):
                values[f"#{number} {format} M={tokens}"] = both(automatic) / min(map(both, rows))
        exhaustive = all(row["screened"] == row["listed"] for row in self.rows[tables.SELECTION])
        return Ratios(values, exhaustive and len(cells) == SELECTION_CELLS)

    def scale_costs(self, scale_mode: str, m: int, mode: str) -> Ratios:
        """A scale mode's time over that of the same tile with no scales."""
        values = {}
        for (layer, tokens), rows in group(self.rows[tables.SCALES], tables.SCALES.cell).items():
            cell = _by_contender(rows)
            if tokens == m and {scale_mode, "none"} <= cell.keys():
                values[layer] = cell[scale_mode][mode] / cell["none"][mode]
        return Ratios(values, len(values) == len(SCALES_LAYERS))

    def occupancy(self) -> dict[tuple[str, ...], Row]:
        """By layer and contender: its times, with the counters of the same tile."""
        columns = ("layer", "contender", "tile")
        joined = [
            {column: value for row in rows for column, value in row.items() if value is not None}
            for rows in group(self.rows[tables.OCCUPANCY], columns).values()
        ]
        return {(row["layer"], row["contender"]): row for row in joined if TIMES[0] in row}

    def over_floor(self) -> Ratios:
        """The automatic tile's isolated time over the floor's, on Qwen's layers at M = 1."""
        rows, mode = self.occupancy(), TIMES[1]
        values = {
            layer: rows[layer, "automatic"][mode] / rows[layer, "floor"][mode]
            for layer in QWEN_LAYERS
            if (layer, "automatic") in rows and (layer, "floor") in rows
        }
        return Ratios(values, len(values) == len(QWEN_LAYERS))


def both(row: Row) -> float:
    return statistics.geometric_mean([row[mode] for mode in TIMES])


def _by_contender(rows: Iterable[Row]) -> dict[str, Row]:
    return {row["contender"]: row for row in rows}


def _rivals(over: str, format: str, m: int, cell: dict[str, Row]) -> list[str]:
    if over == BEST_PEER:
        return peers_of(format, m)
    if over == BEST_QUANTIZED_PEER:
        return [name for name in peers_of(format, m) if name != "cublas"]
    if over == OUR_FASTEST:
        return [OURS, f"{OURS}_float", *(n for f in FAMILIES if (n := f"{OURS}_{f}") in cell)]
    return [over]
