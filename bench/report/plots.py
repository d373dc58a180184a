"""The docs' plots. Each function draws on an empty figure."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bench import tables
from bench.harness.layers import FORMATS, QWEN_LAYERS, TOKENS
from bench.report.figures import Results
from bench.report.labels import CONTENDERS, MODES, SCALE_MODES
from bench.report.ratios import Ratios


def speedups(figure: Any, results: Results) -> None:
    lines = {
        format.upper(): partial(lambda f, m, mode: results.speedups([f], [m], mode), format)
        for format in FORMATS
    }
    _against_tokens(figure, lines, "speedup over the best peer")


def scales(figure: Any, results: Results) -> None:
    lines = {label: partial(results.scale_costs, name) for name, label in SCALE_MODES.items()}
    _against_tokens(figure, lines, "time against no scales")


def occupancy(figure: Any, results: Results) -> None:
    rows = results.occupancy()
    for axes, layer in zip(figure.subplots(1, 4, sharey=True), QWEN_LAYERS, strict=True):
        cells = [rows.get((layer, name), {}) for name in CONTENDERS]
        times = [cell.get("isolated_us", 0) for cell in cells]
        bars = axes.barh(list(CONTENDERS.values()), times, color=["C7"] * 4 + ["C0", "k"])
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        axes.set(title=layer, xlabel="isolated µs", xlim=(0, 1.5 * max(times) or 1))
    figure.axes[0].invert_yaxis()


def _against_tokens(
    figure: Any, lines: Mapping[str, Callable[[int, str], Ratios]], quantity: str
) -> None:
    for axes, (mode, title) in zip(figure.subplots(1, 2, sharey=True), MODES.items(), strict=True):
        for label, ratios_at in lines.items():
            points = {m: ratios.mean for m in TOKENS if (ratios := ratios_at(m, mode)).complete}
            axes.plot(list(points), list(points.values()), marker="o", markersize=4, label=label)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_xticks(TOKENS, [str(m) for m in TOKENS])
        axes.set(title=title, xlabel="tokens (M)")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(quantity)
    figure.axes[1].legend()


PLOTS = {tables.GRID: speedups, tables.SCALES: scales, tables.OCCUPANCY: occupancy}


def draw(results: Results, folder: Path) -> None:
    from matplotlib.figure import Figure

    for table, plot in PLOTS.items():
        if results.rows[table]:
            figure = Figure(figsize=(10, 3.8), layout="constrained")
            plot(figure, results)
            figure.suptitle(", ".join(results.gpus), fontsize=10)
            folder.mkdir(parents=True, exist_ok=True)
            figure.savefig(folder / f"{plot.__name__}.png", dpi=110, metadata={"Software": None})
