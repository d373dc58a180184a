"""A few seconds' look at the integer kernels, over more shapes than `rowwise` reports.

Each result is checked before it is timed. Rates are set against a device copy's, and the fused
product against `int8_matmul` followed by `adaptive_normalize`, with b warm in L2.
"""

import argparse
import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import mixgemm as mg
from bench import rowwise, session, tables
from bench.weights import DEVICE, DTYPE
from mixgemm.tuning.recorders import Step

COLUMNS = ("figure", "case", "measured", "baseline", "unit", "ratio", "gpu", "failure")
LAUNCHES = 16

random_codes = partial(torch.randint, -128, 128, dtype=torch.int8, device=DEVICE)


def microseconds(m: int, **calls: Step) -> tables.Row:
    """Isolated."""
    timer, launches = session.timer(), LAUNCHES if m <= 4096 else 2
    graphs = {name: timer.capture([call] * launches, m) for name, call in calls.items()}
    return {name: times.isolated for name, times in timer.compare(graphs).items()} | {"unit": "us"}


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ArithmeticError(complaint)


def quantizer_latency(m: int, k: int) -> tables.Row:
    """Against an ordinary kernel that only casts the activations to int8."""
    x = torch.randn(m, k, dtype=DTYPE, device=DEVICE)
    work = partial(mg.quantize_activations, block_size=None)
    require(torch.equal(work(x).codes.cpu(), work(x.cpu()).codes), "the codes are not the CPU's")
    return microseconds(m, measured=partial(work, x), baseline=partial(x.to, torch.int8))


def fused_product(m: int, n: int, k: int) -> tables.Row:
    a, b = random_codes((m, k)), random_codes((n, k))
    fused = partial(mg.int8_matmul, a, b, normalize=True)

    def two_calls() -> torch.Tensor:
        return mg.adaptive_normalize(mg.int8_matmul(a, b))

    on_cpu = mg.int8_matmul(a[-4:].cpu(), b.cpu(), normalize=True)
    require(torch.equal(fused()[-4:].cpu(), on_cpu), "the codes are not the CPU's")
    require(torch.equal(fused(), two_calls()), "the fused product differs from the two calls")
    return microseconds(m, measured=fused, baseline=two_calls)


def plain_product(m: int, n: int, k: int) -> tables.Row:
    """Against cuBLASLt's int8 product."""
    a, b = random_codes((m, k)), random_codes((n, k))
    ours, theirs = partial(mg.int8_matmul, a, b), partial(torch._int_mm, a, b.T)
    require(torch.equal(ours(), theirs()), "the sums are not cuBLASLt's")
    return microseconds(m, measured=ours, baseline=theirs)


FIGURES: dict[str, tuple[Callable[..., tables.Row], list[tuple[int, ...]]]] = {
    "quantizer_row": (partial(rowwise.quantizer, block_size=None), [(1536,), (4096,), (28672,)]),
    "quantizer_block128": (partial(rowwise.quantizer, block_size=128), [(4096,)]),
    "quantizer_latency": (quantizer_latency, [(1, 4096), (16, 28672), (256, 4096)]),
    "normalizer": (rowwise.normalizer, [(256,), (1024,), (4096,), (16384,)]),
    "fused_product": (
        fused_product,
        [*((m, 256, 256) for m in (1, 256, 4096, 262144)), (16384, 1024, 256)],
    ),
    "plain_product": (plain_product, [(4096, 4096, 4096)]),
}


def measure(figure: str, case: tuple[int, ...]) -> tables.Row:
    """A row whose ratio is above 1 where mixgemm is the faster."""
    row = {"figure": figure, "case": "x".join(map(str, case)), "gpu": torch.cuda.get_device_name()}
    try:
        result = FIGURES[figure][0](*case)
    except Exception as failure:
        return row | {"failure": session.describe(failure)}
    ratio = result["measured"] / result["baseline"]
    return row | result | {"ratio": 1 / ratio if result["unit"] == "us" else ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="the file to write")
    with parser.parse_args().csv.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        print(f"{'':36}{'measured':>9}{'baseline':>9}{'ratio':>12}")
        failed = False
        for figure, (_, cases) in FIGURES.items():
            for case in cases:
                writer.writerow(row := measure(figure, case))
                figures = "{measured:9.2f}{baseline:9.2f} {unit:5}{ratio:6.2f}"
                print(f"{figure:20}{row['case']:16}{row.get('failure') or figures.format(**row)}")
                failed |= "failure" in row
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
