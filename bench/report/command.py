"""List every target beside its figure, and what is missing or stale; or rewrite the docs."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bench import tables
from bench.report import blocks, gaps, plots
from bench.report.figures import MERGED, Results
from bench.report.targets import SECTIONS

ROOT = Path(__file__).parents[2]


def print_targets(results: Results) -> None:
    print("Pairs are chained / isolated; the last column is the worst case.")
    verdicts = Counter[str]()
    for title, section in SECTIONS.items():
        print(f"\n{title}")
        for target in section(results):
            name, goal, measured, verdict, worst = target.columns()
            print(f"  {verdict:8}{name:59}{goal:15}{measured:15}{worst}".rstrip())
            verdicts[verdict] += 1
    print(f"\nIn all: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}.")


def print_gaps(results: Results, folder: Path) -> None:
    print("Measurements that are missing or stale:")
    for line in gaps.missing(results):
        print(f"Missing: {line}")
    for line in gaps.stale(folder):
        print(f"Stale: {line}")
    for table, row in results.failures:
        case = " ".join(str(row[c]) for c in (*table.cell, "contender") if row.get(c))
        print(f"Failed: {table.name} {case}: {row['failure']}")


def write_docs(results: Results, root: Path) -> None:
    for page in (*root.glob("*.md"), *root.glob("docs/**/*.md")):
        text = page.read_text("utf-8")
        if (filled := blocks.fill(text, results)) != text:
            page.write_text(filled, "utf-8")
            print(f"Wrote {page}")
    plots.draw(results, root / "docs" / "images")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=tables.RESULTS, help="the folder of tables")
    add("--merge", type=Path, metavar="FOLDER", help="first take the cells of this newer run")
    add("--show", nargs="+", choices=blocks.BLOCKS, help="print these blocks, not the targets")
    add("--write", action="store_true", help="rewrite the docs' marked blocks and plots")
    args = parser.parse_args(argv)
    for folder in (args.results, args.merge):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if args.merge:
        for table in MERGED:
            table.merge(args.merge, args.results)
    results = Results(args.results)
    if args.show:
        print(*(blocks.BLOCKS[name](results) for name in args.show), sep="\n\n")
    else:
        print_targets(results)
        print()
        print_gaps(results, args.results)
    if args.write:
        write_docs(results, ROOT)
