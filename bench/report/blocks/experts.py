"""Tables of mixture-of-experts layers."""

from functools import partial

from bench.experts.shapes import TOKENS, VARIANTS
from bench.report.figures import Results
from bench.report.labels import format_label
from bench.report.markdown import (
    ISOLATED,
    RECORDED,
    at_tokens,
    paragraphs,
    table,
    tokens_across,
    worst_case,
)


def experts(results: Results) -> str:
    rows, recorded = [], False
    for format, variants in VARIANTS.items():
        for arch, routing in variants:
            line = partial(results.expert_speedups, format, arch=arch, routing=routing)
            modes = [line(TOKENS, mode) for mode in ISOLATED]
            if all(ratios.complete for ratios in modes):
                label = format_label(format) + ", skewed" * (routing == "skewed")
                label += ", held to sm_80, over Marlin" * (arch == 80)
                label += " (recorded peers)" * modes[0].recorded
                rows.append(
                    [label, *(at_tokens(line, m, ISOLATED) for m in TOKENS), worst_case(modes)]
                )
                recorded |= modes[0].recorded
    header = ["Format", *(f"M = {m}" for m in TOKENS), "Worst case"]
    return paragraphs(table(header, rows), RECORDED * recorded)


def skew(results: Results) -> str:
    lines = {format_label(format): partial(results.skew_costs, format) for format in VARIANTS}
    return tokens_across("Format", lines, TOKENS, ISOLATED)


BLOCKS = (experts, skew)
