"""The manual's pages, and the code blocks in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "bench/*.md")
    for path in ROOT.glob(pattern)
)
_FENCE = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    line: int  # that the code starts on
    runs: bool


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    text = read(page)
    return [
        Block(match[2], match[3], text.count("\n", 0, match.start(3)) + 1, match[1] is None)
        for match in _FENCE.finditer(text)
    ]


def prose(page):
    return _FENCE.sub("", read(page))
