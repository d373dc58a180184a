"""The Markdown that goes between `<!-- bench:NAME -->` and `<!-- /bench -->` in the docs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from bench import tables
from bench.harness.layers import (
    FLOAT_FORMATS,
    FORMATS,
    INTEGER_FORMATS,
    LAYERS,
    QWEN_LAYERS,
    TOKENS,
)
from bench.peers import peers_of
from bench.report.figures import OURS, Ratios, Results
from bench.report.labels import CONTENDERS, SCALE_MODES, VARIANTS
from bench.report.targets import SECTIONS
from bench.tables import TIMES
from mixgemm import plan
from mixgemm.dispatch.tile import FAMILIES

NOT_MEASURED = "Not measured."
_MARKED = re.compile(r"(<!-- bench:(\w+) -->).*?(<!-- /bench -->)", re.DOTALL)


def fill(text: str, results: Results) -> str:
    def block(match: re.Match[str]) -> str:
        if match[2] not in BLOCKS:
            raise ValueError(f"no block is called {match[2]}; there are {', '.join(BLOCKS)}")
        return f"{match[1]}\n{BLOCKS[match[2]](results)}\n{match[3]}"

    return _MARKED.sub(block, text)


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Leaves out the rows that hold nothing but their label."""
    body = [row for row in rows if any(row[1:])]
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *body)]
    if any("†" in line for line in lines):
        lines += ["", "† Some layers or contenders were not timed."]
    return "\n".join(lines) if body else NOT_MEASURED


def _by_tokens(lines: Mapping[str, Callable[[list[int], str], Ratios]]) -> str:
    """A row for each M and a column for each line, holding the chained / isolated means."""
    cells = {
        name: [_means([ratios([m], mode) for mode in TIMES]) for m in TOKENS]
        for name, ratios in lines.items()
    }
    columns = {name: column for name, column in cells.items() if any(column)}
    return markdown(["M", *columns], zip(TOKENS, *columns.values(), strict=True))


def _means(ratios: Sequence[Ratios]) -> str:
    if not all(r.values for r in ratios):
        return ""
    return " / ".join(f"{r.mean:.2f}" for r in ratios) + " †" * any(not r.complete for r in ratios)


def _times(row: tables.Row) -> str:
    return " / ".join(f"{row[mode]:.1f}" for mode in TIMES)


def _with_plot(table: str, name: str, description: str) -> str:
    return table if table == NOT_MEASURED else f"{table}\n\n![{description}](images/{name}.png)"


def speedups(results: Results) -> str:
    return _by_tokens({format.upper(): partial(results.speedups, [format]) for format in FORMATS})


def layers(results: Results) -> str:
    """W4A16's chained / isolated microseconds, with the best peer's."""

    def text(layer: str, m: int) -> str:
        cell = results.cell("w4a16", layer, m)
        peers = [cell[name] for name in peers_of("w4a16", m) if name in cell]
        if OURS not in cell or not peers:
            return ""
        best = {mode: min(row[mode] for row in peers) for mode in TIMES}
        return f"{_times(cell[OURS])} ({_times(best)})"

    tokens = (1, 16, 256, 4096)
    return markdown(
        ["Layer, N × K", *(f"M = {m}" for m in tokens)],
        [
            [f"{name}, {n} × {k}", *(text(name, m) for m in tokens)]
            for name, (n, k) in LAYERS.items()
        ],
    )


def variants(results: Results) -> str:
    return _by_tokens(
        {
            f"{format.upper()}, {label}": partial(results.costs, [format], name=name)
            for name, label in VARIANTS.items()
            for format in FORMATS
        }
    )


def sm80(results: Results) -> str:
    held = partial(results.speedups, over="marlin", contender="mixgemm_sm80")
    return _by_tokens({format.upper(): partial(held, [format]) for format in FLOAT_FORMATS})


def families(results: Results) -> str:
    return _by_tokens(
        {
            f"{format.upper()}, {family}": partial(results.costs, [format], name=family)
            for format in INTEGER_FORMATS
            for family in FAMILIES
        }
    )


def baselines(results: Results, table: tables.Table) -> str:
    """The packed sizes are many and alike, so only the largest ratio is shown."""
    rows = results.rows[table]
    sizes = [row for row in rows if row["figure"] == "packed_size"]
    hidden = sorted(sizes, key=lambda row: row["measured"] / row["baseline"])[:-1]

    def amount(value: float, unit: str) -> str:
        if unit == "s" and value < 0.1:
            value, unit = 1e3 * value, "ms"
        return f"{value:,.{0 if value >= 100 else 2}f} {unit.replace('us', 'µs')}"

    return markdown(
        ["Figure", "Case", "mixgemm", "Baseline", "Ratio"],
        [
            [
                row["figure"].replace("_", " "),
                row["case"],
                *(amount(row[column], row["unit"]) for column in ("measured", "baseline")),
                f"{row['measured'] / row['baseline']:.3f}",
            ]
            for row in rows
            if row not in hidden
        ],
    )


def selection(results: Results) -> str:
    tokens = sorted({row["m"] for row in results.rows[tables.SELECTION]})
    regrets = {m or "all": results.regrets(m) for m in (*tokens, None)}
    return markdown(
        ["M", "Mean", "Worst"],
        [[m, _means([r]), f"{max(r.values.values()):.2f}"] for m, r in regrets.items() if r.values],
    )


def smoothness(results: Results) -> str:
    chained, isolated = (results.steps(mode).values for mode in TIMES)
    steepest = sorted(chained, key=lambda step: -max(chained[step], isolated[step]))[:5]
    rows = [[step, f"{chained[step]:.2f} / {isolated[step]:.2f}"] for step in steepest]
    return markdown(["Steepest steps", "Time against one token fewer"], rows)


def targets(results: Results) -> str:
    """The targets that are not met, and how many are."""
    everything = [target for section in SECTIONS.values() for target in section(results)]
    others = [target.columns() for target in everything if target.verdict != "met"]
    count = f"{len(everything) - len(others)} of {len(everything)} targets are met."
    header = ["Target", "Goal", "Measured", "Verdict", "Worst case"]
    return f"{count} The others:\n\n{markdown(header, others)}" if others else count


def occupancy(results: Results) -> str:
    header = ["Layer", "Choice", "Tile", "Blocks", "Busy SMs", "Occupancy, %", "DRAM, GB/s", "µs"]
    rows = [
        [
            layer,
            CONTENDERS[name],
            f"`{row['tile']}`" if "tile" in row else "",
            *(f"{row[column]:.0f}" if column in row else "" for column in tables.COUNTERS),
            _times(row),
        ]
        for (layer, name), row in results.occupancy().items()
    ]
    return _with_plot(markdown(header, rows), "occupancy", "Isolated time of each tile")


def a100(_: Results) -> str:
    rows = []
    for layer in QWEN_LAYERS:
        n, k = LAYERS[layer]
        choice = plan(m=1, n=n, k=k, bits=8, group_size=None, gpu="A100")
        rows.append([layer, f"`{choice.tile}`", choice.blocks, f"{choice.sm_utilization:.0%}"])
    return markdown(["Layer", "Tile (planned, not measured)", "Blocks", "SMs with a block"], rows)


def scales(results: Results) -> str:
    def costs(name: str, tokens: list[int], mode: str) -> Ratios:
        return results.scale_costs(name, tokens[0], mode)

    table = _by_tokens({label: partial(costs, name) for name, label in SCALE_MODES.items()})
    return _with_plot(table, "scales", "Time of each scale mode against M")


def formats(results: Results) -> str:
    """Each format's speedup over cuBLAS, as a geometric mean over the layers."""
    rows = results.rows[tables.FORMATS]
    cublas = {(row["layer"], row["m"]): row for row in rows if row["contender"] == "cublas"}
    tokens, cells = sorted({m for _, m in cublas}), tables.group(rows, ("contender", "m"))

    def speedup(name: str, m: int, mode: str) -> Ratios:
        timed = cells.get((name, m), [])
        ratios = {row["layer"]: cublas[row["layer"], m][mode] / row[mode] for row in timed}
        return Ratios(ratios, len(timed) == len(cells["cublas", m]))

    names = dict.fromkeys(row["contender"] for row in rows if row["contender"] != "cublas")
    return markdown(
        ["Format", *(f"M = {m}" for m in tokens)],
        [
            [name, *(_means([speedup(name, m, mode) for mode in TIMES]) for m in tokens)]
            for name in names
        ],
    )


BLOCKS: dict[str, Callable[[Results], str]] = {
    "gpu": lambda results: f"Measured on: {', '.join(results.gpus)}." if results.gpus else "",
    "overheads": partial(baselines, table=tables.OVERHEADS),
    "rowwise": partial(baselines, table=tables.ROWWISE),
    "speedups": speedups,
    "layers": layers,
    "variants": variants,
    "sm80": sm80,
    "families": families,
    "selection": selection,
    "smoothness": smoothness,
    "targets": targets,
    "occupancy": occupancy,
    "a100": a100,
    "scales": scales,
    "formats": formats,
}
