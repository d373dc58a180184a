"""Checks each contender's result, then times those that are right side by side."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch

import mixgemm as mg
from bench.harness import session
from bench.harness.weights import DEVICE, RandomWeight
from bench.peers.kernels import Peer
from bench.tables import TIMES, Row
from mixgemm.dispatch import choose_tile
from mixgemm.ops.linear import problem_of
from mixgemm.tuning.recorders import Step
from mixgemm.tuning.timer import count_copies
from mixgemm.tuning.workload import cold_copies, linear_calls

# Bounds on the relative error in norm. Ours are the contract's; Humming sums split-K in 16 bits.
OUR_BOUNDS = {torch.bfloat16: 3e-3, torch.float16: 5e-4}
PEER_BOUND = 1e-2
INT8_BOUND = 2e-2  # rounding the activations alone gives 1e-2
FP8_BOUND = 4e-2  # and here 2.7e-2
CHECKED_ROWS = 64


class Entry(NamedTuple):
    """A contender at one M. `dense` is None for the floor, which has no result."""

    calls: Sequence[Step]
    dense: torch.Tensor | None
    bound: float
    tile: mg.Tile | None = None
    context: Callable[[], AbstractContextManager[object]] = nullcontext


class Ours(NamedTuple):
    """Cold copies of a packed weight, and the values that they stand for."""

    copies: Sequence[mg.QuantizedWeight]
    dense: torch.Tensor

    def entry(self, x: torch.Tensor, tile: mg.Tile | None = None, **options: Any) -> Entry:
        input = (options.get("quantize_input") or "").partition("_")[0]
        bound = {"int8": INT8_BOUND, "fp8": FP8_BOUND}.get(input, OUR_BOUNDS[x.dtype])
        chosen = choose_tile(*problem_of(x, self.copies[0], **options), tile)
        return Entry(linear_calls(x, self.copies, tile=tile, **options), self.dense, bound, chosen)


def pack(w: RandomWeight, kind: str = "plain") -> Ours:
    """`w` as it is ("plain"), with random "zeros", in "act_order", "unscaled", or "float32"."""
    scales, extra = w.scales.t().contiguous(), {}
    if kind == "zeros":
        extra["zeros"] = torch.randint(1 << w.bits, scales.shape, dtype=torch.uint8, device=DEVICE)
    elif kind == "act_order":
        extra["group_index"] = (torch.randperm(w.k, device=DEVICE) // w.group).int()
    elif kind == "float32":
        scales = scales.float()
    elif kind == "unscaled":
        w, scales = copy.copy(w), None
        w.scales = torch.ones_like(w.scales)
    weight = mg.QuantizedWeight.from_codes(
        w.codes, scales, bits=w.bits, group_size=w.group_size, **extra
    )
    return Ours(cold_copies(weight), w.dense(**extra))


class Layer:
    """A weight, and each contender's cold copies of it, made when first needed."""

    def __init__(self, weight: RandomWeight, tokens: Sequence[int] = ()) -> None:
        self.weight, self._tokens = weight, tokens
        self._ours: dict[str, Ours] = {}
        self._peers: dict[Peer, tuple[list[list[torch.Tensor]], Callable[..., Any]]] = {}
        self._dense = cache(weight.dense)

    def ours(self, kind: str = "plain") -> Ours:
        if kind not in self._ours:
            self._ours[kind] = pack(self.weight, kind)
        return self._ours[kind]

    def peer_entry(self, peer: Peer, x: torch.Tensor) -> Entry:
        if peer not in self._peers:
            tensors, run = peer(self.weight, self._tokens)
            count = count_copies(sum(tensor.nbytes for tensor in tensors))
            self._peers[peer] = [[t.clone() for t in tensors] for _ in range(count)], run
        copies, run = self._peers[peer]
        calls = [partial(run, x, *tensors) for tensors in copies]
        bound = INT8_BOUND if self.weight.quantize_input else PEER_BOUND
        return Entry(calls, None if peer.__name__ == "floor" else self._dense(), bound)


def check(entry: Entry, x: torch.Tensor) -> float | None:
    """The relative error on rows spread from the first to the last. Raises beyond the bound."""
    torch.cuda.synchronize()  # kernels may read weights before the work ahead of them has ended
    result: Any = entry.calls[-1]()
    if entry.dense is None:
        return None
    rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS), device=DEVICE).long()
    expected = x[rows].float() @ entry.dense.t()
    error = ((result[rows].float() - expected).norm() / expected.norm()).item()
    if not error <= entry.bound:
        raise ArithmeticError(f"relative error {error:.1e} is over {entry.bound:.0e}")
    return float(error)


def contest(
    x: torch.Tensor, contenders: Mapping[str, Callable[[], Entry | None]], label: str = ""
) -> Iterator[Row]:
    """A row for each contender that takes part. A failure costs only that contender's times."""
    rows, graphs = {}, {}
    for name, enter in contenders.items():
        row: Row = {"contender": name}
        try:
            with session.suspecting(f"{label} {name}"):
                entry = enter()
            if entry is None:
                continue
            row["tile"] = entry.tile
            family = entry.tile.family if entry.tile else "kernel"
            with session.suspecting(f"{label} {name} {family}"), entry.context():
                row["relative_error"] = check(entry, x)
                graphs[name] = session.timer().capture(entry.calls, len(x))
                graphs[name].chained()
        except Exception as failure:
            row["failure"] = session.describe(failure)
            graphs.pop(name, None)
        rows[name] = row
    for name, times in session.timer().compare(graphs).items():
        rows[name].update(zip(TIMES, times, strict=True))
    yield from rows.values()
