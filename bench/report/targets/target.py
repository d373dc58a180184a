"""A target and its verdict."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bench.report.ratios import Ratios
from bench.tables import TIMES

Goal = float | tuple[float, float]  # for both modes, or chained and isolated


class Target(NamedTuple):
    """One goal for each of `ratios`: chained and isolated, or a single figure."""

    name: str
    ratios: Sequence[Ratios]
    goals: Sequence[float]
    at_most: bool = False
    every_case: bool = False  # else the goal is for the geometric mean

    @property
    def is_measured(self) -> bool:
        return all(ratios.values for ratios in self.ratios)

    @property
    def worst(self) -> list[tuple[str, float]]:
        pick = max if self.at_most else min
        return [pick(ratios.values.items(), key=lambda item: item[1]) for ratios in self.ratios]

    @property
    def figures(self) -> list[float]:
        return [v for _, v in self.worst] if self.every_case else [r.mean for r in self.ratios]

    @property
    def verdict(self) -> str:
        if not self.is_measured:
            return "no data"
        pairs = zip(self.figures, self.goals, strict=True)
        if any(figure > goal if self.at_most else figure < goal for figure, goal in pairs):
            return "missed"
        whole = all(ratios.complete and not ratios.recorded for ratios in self.ratios)
        return "met" if whole else "partial"

    def columns(self) -> list[str]:
        """Name, goal, measured figure, verdict and worst case."""
        goals = " / ".join(f"{goal:.3g}" for goal in dict.fromkeys(self.goals))
        start = [self.name, f"{'≤' if self.at_most else '≥'} {goals}"]
        if not self.is_measured:
            return [*start, "", self.verdict, ""]
        worst = " / ".join(f"{case} {value:.2f}" for case, value in self.worst)
        worst += " (recorded peers)" * any(ratios.recorded for ratios in self.ratios)
        worst += " (incomplete)" * any(not ratios.complete for ratios in self.ratios)
        return [*start, " / ".join(f"{figure:.3f}" for figure in self.figures), self.verdict, worst]


def in_both_modes(name: str, ratios: Callable[[str], Ratios], goal: Goal, **kind: bool) -> Target:
    goals = goal if isinstance(goal, tuple) else (goal, goal)
    return Target(name, [ratios(mode) for mode in TIMES], goals, **kind)
