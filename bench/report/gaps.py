"""The measurements that are missing, and those that are older than the kernels."""

import csv
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bench import tables
from bench.experts.shapes import CELLS
from bench.harness.formats import DENSE_FORMATS, DENSE_LAYERS, DENSE_TOKENS
from bench.harness.layers import FORMATS, LAYERS, TOKENS, VARIANTS, takes_part
from bench.peers import expert_peers_of, format_peers_of, peers_of
from bench.report.figures import OURS, SERVING_BATCHES, Results
from bench.report.labels import ARCHITECTURES, OVERHEADS
from bench.report.targets.models import EAGER_ARCHITECTURES, SERVING_GOALS
from bench.serving.agreement import AGREEMENT, CHECKS
from bench.tables import group

# What decides which kernel runs, and its code.
KERNEL_PATHS = ("csrc", *(f"python/mixgemm/{name}" for name in ("catalog", "dispatch", "gpu")))

_PEERS = "the peers in the same run"


def _grid(results: Results) -> Iterator[tuple[str, bool]]:
    for format, layer, m in product(FORMATS, LAYERS, TOKENS):
        cell = results.cell(format, layer, m)
        yield f"{format}, {_PEERS}", cell.keys() >= set(peers_of(format, m))
        for name in VARIANTS:
            if takes_part(name, format, m):
                yield f"{format} {name}", name in cell


def _formats(results: Results) -> Iterator[tuple[str, bool]]:
    for format, layer, m in product(DENSE_FORMATS, DENSE_LAYERS, DENSE_TOKENS):
        cell = results.contenders(tables.FORMATS, format, layer, m)
        peers = format_peers_of(format, m)
        yield format, OURS in cell
        if peers != ["cublas"]:
            yield f"{format}, {_PEERS}", cell.keys() >= set(peers)


def _experts(results: Results) -> Iterator[tuple[str, bool]]:
    for format, layer, arch, routing, m in CELLS:
        cell = results.contenders(tables.EXPERTS, format, layer, arch, routing, m)
        label = format + " skewed" * (routing == "skewed") + " held to sm_80" * (arch == 80)
        yield label, OURS in cell
        yield f"{label}, {_PEERS}", cell.keys() >= set(expert_peers_of(format, layer, m, arch))


def _overheads(results: Results) -> Iterator[tuple[str, bool]]:
    for key in OVERHEADS:
        yield " ".join(key), results.row(tables.OVERHEADS, *key) is not None


def _generation(results: Results) -> Iterator[tuple[str, bool]]:
    for case, architectures in ("replay 1", ARCHITECTURES), ("eager 1", EAGER_ARCHITECTURES):
        for architecture, contender in product(architectures, ("bf16", "w4a16")):
            time = results.token_time(architecture, case, contender)
            yield f"{architecture} {contender}", time is not None


def _serving(results: Results) -> Iterator[tuple[str, bool]]:
    for (model, (column, rivals, _)), batch in product(SERVING_GOALS.items(), SERVING_BATCHES):
        yield model, results.serving_speedups(model, [batch], column, rivals).complete
    for check, engines in CHECKS.items():
        for model, mode, _ in engines:
            yield f"--check {check}", results.row(AGREEMENT, model, mode) is not None


def _loading(results: Results) -> Iterator[tuple[str, bool]]:
    for format in "gptq", "awq", "compressed-tensors":
        yield format, any(row["format"] == format for row in results.rows[tables.LOADING])


def missing(results: Results) -> Iterator[str]:
    """Each line starts with the command that measures it."""
    for command, cases in {
        "grid": _grid,
        "formats": _formats,
        "experts": _experts,
        "overheads": _overheads,
        "generation": _generation,
        "serving": _serving,
        "checkpoints loading": _loading,
    }.items():
        counts: dict[str, Counter[bool]] = defaultdict(Counter)
        for label, is_there in cases(results):
            counts[label][is_there] += 1
        for label, count in counts.items():
            if count[False]:
                yield f"{command}: {label}: {count[False]} of {count.total()} cases"


def stale(folder: Path) -> Iterator[str]:
    """Goes by revisions.csv: for each table, the commit that recorded its oldest rows."""
    if not (path := folder / "revisions.csv").exists():
        return
    with path.open(newline="") as file:
        revisions = group(csv.DictReader(file), ["revision"])
    for (revision,), rows in revisions.items():
        command = ["git", "rev-list", "--count", f"{revision}..HEAD", "--", *KERNEL_PATHS]
        answer = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        timed = f"{', '.join(row['table'] for row in rows)}: recorded at {revision}"
        if answer.returncode:
            yield f"{timed}, which this checkout's history lacks"
        elif commits := int(answer.stdout):
            yield f"{timed}; commits to the kernels or dispatch since: {commits}"
