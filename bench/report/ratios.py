"""Ratios of times, and the means that are reported of them."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bench.tables import Row


class Ratios(NamedTuple):
    """Ratios by case. They are incomplete if a case, or a contender in one, is missing."""

    values: dict[str, float]
    complete: bool
    recorded: bool = False  # whether some rival's time comes from another run

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.values.values())

    def inverse(self) -> "Ratios":
        return self._replace(values={case: 1 / value for case, value in self.values.items()})

    def over(self, other: "Ratios") -> "Ratios":
        """In the cases that both have."""
        values = {c: v / other.values[c] for c, v in self.values.items() if c in other.values}
        return Ratios(values, self.complete and other.complete, self.recorded or other.recorded)


class Comparison(NamedTuple):
    """One case. `cell` holds the rows of one run, and `recorded` stands in for rivals it lacks."""

    case: str
    cell: Mapping[str, Row]
    rivals: Sequence[str]
    recorded: Mapping[str, Row] = {}


def speedups_of(contender: str, comparisons: Iterable[Comparison], column: str) -> Ratios:
    """In each case, the fastest rival's time over the contender's."""
    values, complete, borrows = {}, True, False
    for case, cell, rivals, recorded in comparisons:
        rows = {**recorded, **cell}
        times = [rows[name][column] for name in rivals if name in rows]
        complete &= contender in cell and len(times) == len(rivals)
        if contender in cell and times:
            values[case] = min(times) / cell[contender][column]
            borrows |= any(name in recorded and name not in cell for name in rivals)
    return Ratios(values, complete, borrows)


def of_cases(values: Mapping[str, float | None]) -> Ratios:
    """None marks a case that was not measured."""
    measured = {case: value for case, value in values.items() if value is not None}
    return Ratios(measured, len(measured) == len(values))
