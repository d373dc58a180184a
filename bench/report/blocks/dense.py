"""Tables of int4 and int8 layers, and of the small kernels and host time around them."""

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
from bench.report.figures import OURS, Results
from bench.report.labels import CONTENDERS, OPTIONS, OVERHEADS, ROWWISE, SCALE_MODES
from bench.report.markdown import (
    ISOLATED,
    NOT_MEASURED,
    means,
    table,
    tokens_across,
    tokens_down,
    worst_case,
)
from bench.report.ratios import Ratios
from bench.tables import TIMES
from mixgemm import plan
from mixgemm.dispatch.tile import FAMILIES


def _times(row: tables.Row) -> str:
    return " / ".join(f"{row[mode]:.1f}" for mode in TIMES)


def _with_plot(text: str, name: str, description: str) -> str:
    return text if text == NOT_MEASURED else f"{text}\n\n![{description}](../images/{name}.png)"


def speedups(results: Results) -> str:
    return tokens_down({f.upper(): partial(results.speedups, [f]) for f in FORMATS}, TOKENS)


def losses(results: Results) -> str:
    """For each format, how many of its layers and numbers of tokens lose, and the worst."""
    rows = []
    for format in FORMATS:
        modes = [results.speedups([format], TOKENS, mode) for mode in TIMES]
        if all(ratios.complete for ratios in modes):
            counts = " / ".join(str(sum(v < 1 for v in r.values.values())) for r in modes)
            rows.append([format.upper(), counts, *(worst_case([r]) for r in modes)])
    cases = f"Slower, of {len(LAYERS) * len(TOKENS)} cases"
    return table(["Format", cases, "Worst chained", "Worst isolated"], rows)


def layers(results: Results) -> str:
    """W4A16's chained / isolated microseconds, with the best peer's."""

    def text(layer: str, m: int) -> str:
        cell = results.cell("w4a16", layer, m)
        peers = [cell[name] for name in peers_of("w4a16", m) if name in cell]
        if OURS not in cell or not peers:
            return ""
        best = {mode: min(row[mode] for row in peers) for mode in TIMES}
        return f"{_times(cell[OURS])} ({_times(best)})"

    tokens = (1, 16, 4096)
    return table(
        ["Layer, N × K", *(f"M = {m}" for m in tokens)],
        [
            [f"{name}, {n} × {k}", *(text(name, m) for m in tokens)]
            for name, (n, k) in LAYERS.items()
        ],
    )


def options(results: Results) -> str:
    lines = {
        f"{format.upper()}, {label}": partial(results.costs, [format], name=name)
        for name, label in OPTIONS.items()
        for format in FORMATS
    }
    return tokens_across("Option", lines, (1, 16, 32, 64, 256, 4096))


def sm80(results: Results) -> str:
    held = partial(results.speedups, over="marlin", contender="mixgemm_sm80")
    lines = {format.upper(): partial(held, [format]) for format in FLOAT_FORMATS}
    return tokens_across("Format", lines, (1, 16, 32, 64, 128, 256, 4096), ISOLATED)


def families(results: Results) -> str:
    lines = {
        f"{format.upper()}, `{family}`": partial(results.costs, [format], name=family)
        for format in INTEGER_FORMATS
        for family in FAMILIES
    }
    return tokens_across("Family", lines, (1, 8, 16, 32, 64, 256), ISOLATED)


def overheads(results: Results) -> str:
    """Of the baselines, only those of host time and size are measurements."""

    def duration(value: float, unit: str) -> str:
        if unit == "s" and value < 0.1:
            value, unit = 1e3 * value, "ms"
        return f"{value:.3g} {unit.replace('us', 'µs')}"

    rows = []
    for key, label in OVERHEADS.items():
        if row := results.row(tables.OVERHEADS, *key):
            theirs = f", where PyTorch's `linear` takes {duration(row['baseline'], row['unit'])}"
            text = duration(row["measured"], row["unit"])
            rows.append([label, text + theirs * (key[0] == "host_time")])
    if sizes := results.against_baseline(tables.OVERHEADS, "packed_size").values:
        label = "A packed int4 or int8 weight's size, over its codes, scales and zeros"
        rows.append([label, f"{max(sizes.values()):.3f} at most"])
    return table(["What", "Takes"], rows)


def rowwise(results: Results) -> str:
    rows = []
    for (figure,), cases in tables.group(results.rows[tables.ROWWISE], ["figure"]).items():
        unit = cases[0]["unit"].replace("us", "µs")
        digits = ".2f" if unit == "µs" else ",.0f"
        ours, theirs = (
            " / ".join(format(row[column], digits) for row in cases) + f" {unit}"
            for column in ("measured", "baseline")
        )
        what, sizes, other = ROWWISE[figure]
        cases_text = " / ".join(str(row["case"]) for row in cases)
        rows.append([what, f"{sizes} {cases_text}", ours, f"{other}: {theirs}"])
    return table(["Kernel", "Sizes", "mixgemm", "Beside"], rows)


def selection(results: Results) -> str:
    tokens = sorted({row["m"] for row in results.rows[tables.SELECTION]})
    regrets = [results.regrets(m) for m in tokens]
    return table(
        ["M", *tokens],
        [
            ["Mean", *(means([r]) for r in regrets)],
            ["Worst", *(f"{max(r.values.values()):.2f}" if r.complete else "" for r in regrets)],
        ],
    )


def smoothness(results: Results) -> str:
    chained, isolated = (results.steps(mode).values for mode in TIMES)
    steepest = sorted(chained, key=lambda step: -max(chained[step], isolated[step]))[:3]
    rows = [[step, f"{chained[step]:.2f} / {isolated[step]:.2f}"] for step in steepest]
    return table(["Steepest steps", "Time against one token fewer"], rows)


def occupancy(results: Results) -> str:
    """The counters, and a plot of the times."""
    header = ["Layer", "Choice", "Tile", "Blocks", "Busy SMs", "Occupancy, %", "DRAM, GB/s"]
    rows = [
        [
            layer,
            CONTENDERS[name],
            f"`{row['tile']}`",
            *(f"{row[column]:.0f}" if column in row else "" for column in tables.COUNTERS),
        ]
        for (layer, name), row in results.occupancy().items()
        if "tile" in row
    ]
    return _with_plot(table(header, rows), "occupancy", "Isolated time of each tile")


def a100(_: Results) -> str:
    rows = []
    for layer in QWEN_LAYERS:
        n, k = LAYERS[layer]
        choice = plan(m=1, n=n, k=k, bits=8, group_size=None, gpu="A100")
        rows.append([layer, f"`{choice.tile}`", choice.blocks, f"{choice.sm_utilization:.0%}"])
    return table(["Layer", "Planned tile", "Blocks", "SMs with a block"], rows)


def scales(results: Results) -> str:
    def costs(name: str, tokens: list[int], mode: str) -> Ratios:
        return results.scale_costs(name, tokens[0], mode)

    lines = {label: partial(costs, name) for name, label in SCALE_MODES.items()}
    text = tokens_across("Scales", lines, (1, 16, 256, 4096))
    return _with_plot(text, "scales", "Time of each scale mode against M")


BLOCKS = (
    *(speedups, losses, layers, options, sm80, families, overheads, rowwise),
    *(selection, smoothness, occupancy, a100, scales),
)
