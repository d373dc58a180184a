"""Time the activation quantizer and the normalizer against a copy, and the fused int8 product."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch

import mixgemm as mg
from bench import tables
from bench.harness import session
from bench.harness.weights import DEVICE, DTYPE
from mixgemm.tuning.recorders import Step
from mixgemm.tuning.timer import COLD_BYTES, count_copies

INPUT_BYTES = COLD_BYTES * 8 // 5  # five times an H100's L2
WIDTHS = (256, 4096, 16384)
FUSED_WIDTH = 256
FUSED_TOKENS = (1, 1024)


def against_copy(work: Step, source: torch.Tensor, moved: int) -> tables.Row:
    """Bytes read and written a second, isolated, beside the faster way to copy the same input."""
    timer, target = session.timer(), torch.empty_like(source)
    calls: dict[str, Step] = {
        "work": work,
        "memcpy": partial(target.copy_, source),
        "kernel": partial(torch.neg, source, out=target),
    }
    times = timer.compare({name: timer.capture([calls[name]] * 4, len(source)) for name in calls})
    copy = min(times["memcpy"].isolated, times["kernel"].isolated)
    return {
        "measured": moved / times["work"].isolated / 1e3,
        "baseline": 2 * source.nbytes / copy / 1e3,
        "unit": "GB/s",
    }


def quantizer(width: int, block_size: int | None) -> tables.Row:
    x = torch.randn(INPUT_BYTES // (2 * width), width, dtype=DTYPE, device=DEVICE)
    work = partial(mg.quantize_activations, x, block_size=block_size)
    result, blocks = work(), x.float().view(len(x), -1, block_size or width)
    restored = result.codes.reshape(blocks.shape) * result.scales.reshape(len(x), -1, 1)
    if not (restored - blocks).norm() < 0.02 * blocks.norm():
        raise ArithmeticError("the codes and scales do not give back the activations")
    return against_copy(work, x, x.nbytes + x.numel() + result.scales.nbytes)


def normalizer(width: int) -> tables.Row:
    shape = INPUT_BYTES // (4 * width), width
    sums = torch.randint(-(1 << 20), 1 << 20, shape, dtype=torch.int32, device=DEVICE)
    work = partial(mg.adaptive_normalize, sums)
    if not (work() - sums * (127 / sums.abs().amax(1, keepdim=True))).abs().max() < 0.501:
        raise ArithmeticError("the rows are not normalized")
    return against_copy(work, sums, sums.nbytes + sums.numel())


def fused_product(m: int) -> tables.Row:
    """Isolated microseconds at N = K = 256, against `int8_matmul` then `adaptive_normalize`."""
    random = partial(torch.randint, -128, 128, dtype=torch.int8, device=DEVICE)
    a = random((m, FUSED_WIDTH))
    weights = random((count_copies(FUSED_WIDTH**2), FUSED_WIDTH, FUSED_WIDTH)).unbind()
    ways: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "measured": lambda b: mg.int8_matmul(a, b, normalize=True),
        "baseline": lambda b: mg.adaptive_normalize(mg.int8_matmul(a, b)),
    }
    if not torch.equal(*(way(weights[0]) for way in ways.values())):
        raise ArithmeticError("the fused product differs from the two calls")
    timer = session.timer()
    graphs = {name: timer.capture([partial(ways[name], b) for b in weights], m) for name in ways}
    return {name: times.isolated for name, times in timer.compare(graphs).items()} | {"unit": "us"}


FIGURES: dict[str, tuple[Callable[[int], tables.Row], tuple[int, ...]]] = {
    "quantizer_row": (partial(quantizer, block_size=None), WIDTHS),
    "quantizer_block128": (partial(quantizer, block_size=128), WIDTHS),
    "normalizer": (normalizer, WIDTHS),
    "fused_product": (fused_product, FUSED_TOKENS),
}


def measure(figure: str, case: int) -> Iterator[tables.Row]:
    yield FIGURES[figure][0](case)


def plan(_: argparse.Namespace) -> session.Plan:
    cells = [(figure, case) for figure, (_, cases) in FIGURES.items() for case in cases]
    return session.Plan(tables.ROWWISE, cells, measure)
