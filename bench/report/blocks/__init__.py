"""The Markdown that goes between `<!-- bench:NAME -->` and `<!-- /bench -->` in the docs."""

import re
from collections.abc import Callable

from bench.report.blocks import dense, experts, formats, headline, models, quality, serving
from bench.report.figures import Results

_MARKED = re.compile(r"(<!-- bench:(\w+) -->).*?(<!-- /bench -->)", re.DOTALL)

BLOCKS: dict[str, Callable[[Results], str]] = {
    block.__name__: block
    for module in (headline, dense, formats, experts, models, serving, quality)
    for block in module.BLOCKS
}


def fill(text: str, results: Results) -> str:
    def block(match: re.Match[str]) -> str:
        if match[2] not in BLOCKS:
            raise ValueError(f"no block is called {match[2]}; there are {', '.join(BLOCKS)}")
        return f"{match[1]}\n{BLOCKS[match[2]](results)}\n{match[3]}"

    return _MARKED.sub(block, text)
