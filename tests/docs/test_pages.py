"""Links lead somewhere, and tables are those that the data gives."""

import re

import pytest
from bench import tables
from bench.report import blocks
from bench.report.figures import Results
from bench.report.markdown import NOT_MEASURED
from manual import PAGES, ROOT, prose, read


def links(page):
    """Each link within the repository, as a path and an anchor."""
    text = re.sub(r"`[^`]*`", "code", prose(page))
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in links("README.md")}
    assert [page for page in PAGES if (ROOT / page).resolve() not in listed] == ["README.md"]


def test_every_table_is_current_and_stands_once():
    """`python -m bench report --write` brings them up to date."""
    results, texts = Results(tables.RESULTS), {p: read(p) for p in PAGES if p != "bench/README.md"}
    assert [page for page, text in texts.items() if blocks.fill(text, results) != text] == []
    assert [page for page, text in texts.items() if NOT_MEASURED in text] == []
    names = re.findall(r"<!-- bench:(?!gpu)(\w+)", "".join(texts.values()))
    assert sorted(names) == sorted(blocks.BLOCKS.keys() - {"gpu"})
