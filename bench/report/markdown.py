"""Tables for the docs. A mean is shown only if all its layers and contenders were timed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from bench.report.ratios import Ratios
from bench.tables import TIMES

NOT_MEASURED = "Not measured."
RECORDED = "Recorded peers' times come from another run on the same kind of GPU."
ISOLATED = TIMES[1:]  # for tables in which chained times add little

Line = Callable[[list[int], str], Ratios]  # takes numbers of tokens and a mode


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Leaves out the rows that hold nothing but their label."""
    body = [row for row in rows if any(row[1:])]
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *body)]
    return "\n".join(lines) if body else NOT_MEASURED


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part and part != NOT_MEASURED) or NOT_MEASURED


def means(ratios: Sequence[Ratios]) -> str:
    if not all(r.values and r.complete for r in ratios):
        return ""
    return " / ".join(f"{r.mean:.2f}" for r in ratios)


def at_tokens(line: Line, m: int, modes: Sequence[str] = TIMES) -> str:
    return means([line([m], mode) for mode in modes])


def tokens_down(lines: Mapping[str, Line], tokens: Sequence[int]) -> str:
    """A row for each M and a column for each line, holding the chained / isolated means."""
    cells = {name: [at_tokens(line, m) for m in tokens] for name, line in lines.items()}
    columns = {name: column for name, column in cells.items() if any(column)}
    return table(["M", *columns], zip(tokens, *columns.values(), strict=True))


def tokens_across(
    title: str, lines: Mapping[str, Line], tokens: Sequence[int], modes: Sequence[str] = TIMES
) -> str:
    """The same, with a row for each line."""
    rows = [[name, *(at_tokens(line, m, modes) for m in tokens)] for name, line in lines.items()]
    return table([title, *(f"M = {m}" for m in tokens)], rows)


def worst_case(ratios: Sequence[Ratios]) -> str:
    """The least ratio in any mode."""
    value, case = min((value, case) for r in ratios for case, value in r.values.items())
    return f"{value:.2f} ({case.replace(' M=', ', M = ')})"
