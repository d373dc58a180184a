"""The data files: one CSV table for each measurement."""

import csv
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

RESULTS = Path(__file__).with_name("results")

Row = dict[str, Any]


class Table(NamedTuple):
    """A cell is the rows that were measured together; the `cell` columns name it."""

    name: str
    cell: tuple[str, ...]
    figures: tuple[str, ...]
    compressed: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return ("gpu", *self.cell, *self.figures, "failure")

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.csv{'.gz' * self.compressed}"

    def write(self, folder: Path, rows: Iterable[Row] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with self._open(folder, "wt") as file:
            file.write(",".join(self.columns) + "\n")
        self.append(folder, rows)

    def append(self, folder: Path, rows: Iterable[Row]) -> None:
        with self._open(folder, "at") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            for row in rows:
                writer.writerow({column: _rounded(value) for column, value in row.items()})

    def read(self, folder: Path) -> list[Row]:
        """Every row, with numbers as numbers and None where a field is empty."""
        if not self.path(folder).exists():
            return []
        with self._open(folder, "rt") as file:
            return [{key: _parsed(row[key]) for key in row} for row in csv.DictReader(file)]

    def compact(self, folder: Path) -> None:
        """Compresses as a whole the rows that `append` compressed one by one."""
        if self.compressed:
            self.write(folder, self.read(folder))

    def merge(self, source: Path, folder: Path) -> None:
        """Takes whole cells from `source`, so that no comparison mixes two runs."""
        new = self.read(source)
        cells = group(new, self.cell)
        kept = [row for row in self.read(folder) if _key(row, self.cell) not in cells]
        if len(gpus := {row["gpu"] for row in kept + new} - {None}) > 1:
            raise ValueError(f"{self.path(folder)} would mix GPUs: {', '.join(sorted(gpus))}")
        if new:
            self.write(folder, kept + new)

    def _open(self, folder: Path, mode: Literal["rt", "wt", "at"]) -> IO[str]:
        if self.compressed:
            return gzip.open(self.path(folder), mode, newline="")
        return self.path(folder).open(mode, newline="")


TIMES = ("chained_us", "isolated_us")
_CONTENDER = ("contender", "tile", *TIMES, "relative_error")
_RATIO = ("measured", "baseline", "unit")
COUNTERS = ("blocks", "busy_sms", "occupancy_percent", "dram_gb_per_s")

GRID = Table("grid", ("format", "layer", "m"), _CONTENDER)
TRTLLM = Table("trtllm", GRID.cell, ("contender", *TIMES))
OVERHEADS = Table("overheads", ("figure", "case"), _RATIO)
ROWWISE = Table("rowwise", ("figure", "case"), _RATIO)
SMOOTHNESS = Table("smoothness", ("format", "layer"), ("step", "m", "tile", *TIMES, "screened_us"))
SELECTION = Table("selection", GRID.cell, (*_CONTENDER, "screened", "listed"))
SCALES = Table("scales", ("layer", "m"), _CONTENDER)
OCCUPANCY = Table("occupancy", ("source", "layer"), (*_CONTENDER, *COUNTERS))
PREVIOUS = Table("previous", GRID.cell, _CONTENDER)
FORMATS = Table("formats", GRID.cell, _CONTENDER)
FORMAT_PEERS = TRTLLM._replace(name="format_peers")
SWEEP = Table("sweep", ("format", "layer", "arch", "m"), ("tile", *TIMES), compressed=True)
EXPERTS = Table("experts", ("format", "layer", "arch", "routing", "m"), _CONTENDER)
EXPERT_PEERS = TRTLLM._replace(name="expert_peers")
EXPERT_SWEEP = Table("expert_sweep", SWEEP.cell, ("tile", "screened_us"), compressed=True)

MODEL = Table(
    "model",
    ("architecture", "case", "contender"),
    ("ms", "speedup", "peak_mb", "first_call_s", "logit_error"),
)
TRAINING = Table("training", ("figure", "case"), ("int4", "bf16", "ratio", "unit"))
PERPLEXITY = Table(
    "perplexity", ("format",), ("bits", "group_size", "quantize_input", "tokens", "perplexity")
)
# Errors are relative, in norm, to the float32 model that holds the dequantized weights.
# float_error is that of the same float model run in `dtype`: the rounding that any model has.
LOGITS = Table("logits", ("format", "dtype"), ("blocks", "error", "step_error", "float_error"))
EXCERPT_LOGITS = LOGITS._replace(name="logits_excerpt")
MEMORY = Table(
    "checkpoint_memory",
    ("command", "times_the_model", "files"),
    ("source_mb", "largest_file_mb", "peak_resident_mb"),
)
LOADING = Table(
    "checkpoint_loading",
    ("format", "gigabytes"),
    ("read_s", "load_s", "load_over_read", "load_host_part_s", "read_into_one_buffer_s"),
)


def group(rows: Iterable[Row], columns: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(_key(row, columns), []).append(row)
    return groups


def _key(row: Row, columns: Sequence[str]) -> tuple[Any, ...]:
    return tuple(row[column] for column in columns)


def _rounded(value: object) -> object:
    return f"{value:.5g}" if isinstance(value, float) else value


def _parsed(text: str | None) -> object:
    if not text:
        return None
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text
