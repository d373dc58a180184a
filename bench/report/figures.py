"""The arithmetic: which times are compared with which."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from bench import tables
from bench.experts.shapes import LAYERS as EXPERT_LAYERS
from bench.harness.formats import BASELINES, DENSE_LAYERS
from bench.harness.layers import (
    FLOAT_FORMATS,
    LAYERS,
    QWEN_LAYERS,
    SCALES_LAYERS,
    SMOOTHNESS_LAYERS,
)
from bench.peers import expert_peers_of, format_peers_of, peers_of
from bench.report.labels import OVERHEADS
from bench.report.ratios import Comparison, Ratios, speedups_of
from bench.serving.__main__ import SERVING
from bench.serving.agreement import AGREEMENT
from bench.tables import TIMES, Row, Table, group
from mixgemm.dispatch.tile import FAMILIES, parse_tile

OURS = "mixgemm"
BEST_PEER, BEST_QUANTIZED_PEER = "best peer", "best quantized peer"
OUR_FASTEST = "our fastest kernel"
SELECTION_CELLS = 120
SERVING_BATCHES = (1, 16, 64)

# `report --merge` takes cells into these.
MERGED = (
    *(tables.GRID, tables.FORMATS, tables.EXPERTS, tables.OVERHEADS, tables.ROWWISE),
    *(tables.SMOOTHNESS, tables.SELECTION, tables.SCALES, tables.OCCUPANCY),
    *(tables.MODEL, tables.TRAINING, tables.LOADING, SERVING, AGREEMENT),
)
# The peers' times from other runs, which count only on the GPU that they were taken on.
RECORDED = (tables.TRTLLM, tables.FORMAT_PEERS, tables.EXPERT_PEERS)
_OTHERS = (tables.PERPLEXITY, tables.LOGITS, tables.EXCERPT_LOGITS, tables.MEMORY)


class Results:
    """The tables of one folder. A mode is a column of times: chained or isolated."""

    def __init__(self, folder: Path) -> None:
        everything = {table: table.read(folder) for table in (*MERGED, *RECORDED, *_OTHERS)}
        self.failures = [
            (t, row) for t, rows in everything.items() for row in rows if row["failure"]
        ]
        self.rows = {t: [row for row in everything[t] if not row["failure"]] for t in everything}
        self.gpus = sorted({row["gpu"] for table in MERGED for row in self.rows[table]} - {None})
        self._cells = {table: group(rows, table.cell) for table, rows in self.rows.items()}

    def row(self, table: Table, *cell: Any) -> Row | None:
        """Of a table whose cells have one row."""
        return next(iter(self._cells[table].get(cell, [])), None)

    def contenders(self, table: Table, *cell: Any) -> dict[str, Row]:
        return _by_contender(self._cells[table].get(cell, []))

    def _recorded(self, table: Table, ours: dict[str, Row], *cell: Any) -> dict[str, Row]:
        gpus = {row["gpu"] for row in ours.values()}
        return {n: row for n, row in self.contenders(table, *cell).items() if row["gpu"] in gpus}

    def cell(self, format: str, layer: str, m: int) -> dict[str, Row]:
        """Of the grid, by contender. Our automatic tile also stands for its family."""
        cell = self.contenders(tables.GRID, format, layer, m)
        cell |= self._recorded(tables.TRTLLM, cell, format, layer, m)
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
        comparisons = []
        for format, layer, m in product(formats, layers, tokens):
            cell, case = self.cell(format, layer, m), _case(layer, m, tokens)
            case = f"{format} {case}" if len(formats) > 1 else case
            comparisons.append(Comparison(case, cell, _rivals(over, format, m, cell)))
        return speedups_of(contender, comparisons, mode)

    def costs(self, formats: Sequence[str], tokens: Sequence[int], mode: str, name: str) -> Ratios:
        """A variant's time over that of the plain automatic call."""
        return self.speedups(formats, tokens, mode, OURS, f"{OURS}_{name}").inverse()

    def format_speedups(
        self,
        format: str,
        tokens: Sequence[int],
        mode: str,
        over: str = BEST_PEER,
        layers: Iterable[str] = DENSE_LAYERS,
    ) -> Ratios:
        comparisons = []
        for layer, m in product(layers, tokens):
            cell = self.contenders(tables.FORMATS, format, layer, m)
            recorded = self._recorded(tables.FORMAT_PEERS, cell, format, layer, m)
            rivals = format_peers_of(format, m) if over == BEST_PEER else [over]
            comparisons.append(Comparison(_case(layer, m, tokens), cell, rivals, recorded))
        return speedups_of(OURS, comparisons, mode)

    def format_costs(self, format: str, tokens: Sequence[int], mode: str) -> Ratios:
        """A format's time over that of the plain format of its size."""
        return self.format_speedups(format, tokens, mode, f"{OURS}_{BASELINES[format]}").inverse()

    def expert_speedups(
        self, format: str, tokens: Sequence[int], mode: str, arch: int = 90, routing: str = "even"
    ) -> Ratios:
        """The peers were recorded with even routing only."""
        comparisons = []
        for layer, m in product(EXPERT_LAYERS, tokens):
            cell, recorded = self.contenders(tables.EXPERTS, format, layer, arch, routing, m), {}
            if routing == "even":
                recorded = self._recorded(tables.EXPERT_PEERS, cell, format, layer, m)
            rivals = expert_peers_of(format, layer, m, arch)
            comparisons.append(Comparison(_case(layer, m, tokens), cell, rivals, recorded))
        return speedups_of(OURS, comparisons, mode)

    def skew_costs(self, format: str, tokens: Sequence[int], mode: str) -> Ratios:
        """Our time with skewed routing over our time with even routing."""
        comparisons = []
        for layer, m in product(EXPERT_LAYERS, tokens):
            cell = {
                routing: row
                for routing in ("even", "skewed")
                if (row := self.contenders(tables.EXPERTS, format, layer, 90, routing, m).get(OURS))
            }
            comparisons.append(Comparison(_case(layer, m, tokens), cell, ["skewed"]))
        return speedups_of("even", comparisons, mode)

    def serving_speedups(
        self, model: str, batches: Sequence[int], column: str, rivals: Sequence[str] = ("default",)
    ) -> Ratios:
        comparisons = []
        for batch in batches:
            cell = {row["kernels"]: row for row in self._cells[SERVING].get((model, batch), [])}
            comparisons.append(Comparison(f"batch {batch}", cell, rivals))
        return speedups_of(OURS, comparisons, column)

    def start_times(self, cache: str) -> dict[str, tuple[float, float]]:
        """By model, the seconds that a compiled engine takes to start with us and without."""
        rows = [r for r in self.rows[AGREEMENT] if (r["mode"], r["cache"]) == ("compiled", cache)]
        times = {(row["model"], row["kernels"]): row["start_s"] for row in rows}
        return {
            model: (time, times[model, "default"])
            for (model, kernels), time in times.items()
            if kernels == OURS and (model, "default") in times
        }

    def token_time(self, architecture: str, case: str, contender: str) -> float | None:
        row = self.row(tables.MODEL, architecture, case, contender)
        return row["ms"] if row else None

    def against_baseline(self, table: Table, figure: str) -> Ratios:
        rows = [row for row in self.rows[table] if row["figure"] == figure]
        values = {str(row["case"]): row["measured"] / row["baseline"] for row in rows}
        failed = any(row.get("figure") == figure for _, row in self.failures)
        absent = any(name == figure and case not in values for name, case in OVERHEADS)
        return Ratios(values, not failed and not absent)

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


def _case(layer: str, m: int, tokens: Sequence[int]) -> str:
    return f"{layer} M={m}" if len(tokens) > 1 else layer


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
