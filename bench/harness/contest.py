"""Checks each contender's result, then times those that are right side by side."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch

import mixgemm as mg
from bench.harness import session
from bench.harness.weights import DEVICE, RandomWeight
from bench.peers.grid import Peer
from bench.tables import TIMES, Row
from mixgemm.dispatch import choose_tile
from mixgemm.dispatch.expert_layer import ExpertTiles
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
_SCALE_TYPES = {
    "fp16_scales": torch.float16,
    "fp16_scales_zeros": torch.float16,
    "float32": torch.float32,
}


def peer_bound(quantize_input: str | None) -> float:
    """In the other formats and in experts, where some peers round their weights or sums again."""
    return 8e-2 if quantize_input else 2e-2


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result.float() - expected).norm() / expected.norm())


def product_error(x: torch.Tensor, dense: torch.Tensor) -> Callable[[torch.Tensor], float]:
    """The error of a result for `x @ dense.T`, on rows spread from the first to the last."""

    def error(result: torch.Tensor) -> float:
        rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS), device=x.device).long()
        return relative_error(result[rows], x[rows].float() @ dense.t())

    return error


class Entry(NamedTuple):
    """A contender at one M. `error` takes the last call's result; the floor has neither."""

    calls: Sequence[Step]
    error: Callable[[torch.Tensor], float] | None
    bound: float
    tile: mg.Tile | ExpertTiles | None = None
    context: Callable[[], AbstractContextManager[object]] = nullcontext


class Ours(NamedTuple):
    """Cold copies of a packed weight, and the values that they stand for."""

    copies: Sequence[mg.QuantizedWeight]
    dense: torch.Tensor

    def entry(self, x: torch.Tensor, tile: mg.Tile | None = None, **options: Any) -> Entry:
        input = (options.get("quantize_input") or "").partition("_")[0]
        bound = {"int8": INT8_BOUND, "fp8": FP8_BOUND}.get(input, OUR_BOUNDS[x.dtype])
        chosen = choose_tile(*problem_of(x, self.copies[0], **options), tile)
        calls = linear_calls(x, self.copies, tile=tile, **options)
        return Entry(calls, product_error(x, self.dense), bound, chosen)


class Theirs(NamedTuple):
    """Cold copies of a peer's tensors, and its `run(x, *tensors)`."""

    copies: Sequence[Sequence[torch.Tensor]]
    run: Callable[..., Any]

    @classmethod
    def of(cls, tensors: Sequence[torch.Tensor], run: Callable[..., Any]) -> "Theirs":
        count = count_copies(sum(tensor.nbytes for tensor in tensors))
        return cls([[tensor.clone() for tensor in tensors] for _ in range(count)], run)

    def calls(self, x: torch.Tensor) -> list[Step]:
        return [partial(self.run, x, *tensors) for tensors in self.copies]


def pack(w: RandomWeight, kind: str = "plain") -> Ours:
    """`w` as it is ("plain"), with random "zeros", in "act_order", "unscaled", or with scales of
    another type: "float32", "fp16_scales" or "fp16_scales_zeros"."""
    if kind in _SCALE_TYPES:  # With more digits, so that bfloat16 could not hold the values.
        w, finer = copy.copy(w), 1 + torch.rand(w.scales.shape, device=DEVICE) / 128
        w.scales = (w.scales * finer).to(_SCALE_TYPES[kind])
    scales: Any = w.scales.t().contiguous()
    extra: dict[str, Any] = {}
    if kind.endswith("zeros"):
        extra["zeros"] = torch.randint(1 << w.bits, scales.shape, dtype=torch.uint8, device=DEVICE)
    elif kind == "act_order":
        extra["group_index"] = (torch.randperm(w.k, device=DEVICE) // w.group).int()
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
        self._peers: dict[Peer, Theirs] = {}
        self._dense = cache(weight.dense)

    def ours(self, kind: str = "plain") -> Ours:
        if kind not in self._ours:
            self._ours[kind] = pack(self.weight, kind)
        return self._ours[kind]

    def peer_entry(self, peer: Peer, x: torch.Tensor) -> Entry:
        if peer not in self._peers:
            self._peers[peer] = Theirs.of(*peer(self.weight, self._tokens))
        error = None if peer.__name__ == "floor" else product_error(x, self._dense())
        bound = INT8_BOUND if self.weight.quantize_input else PEER_BOUND
        return Entry(self._peers[peer].calls(x), error, bound)


def check(entry: Entry) -> float | None:
    """The relative error. Raises beyond the bound."""
    torch.cuda.synchronize()  # kernels may read weights before the work ahead of them has ended
    result: Any = entry.calls[-1]()
    if entry.error is None:
        return None
    if not (error := entry.error(result)) <= entry.bound:
        raise ArithmeticError(f"relative error {error:.1e} is over {entry.bound:.0e}")
    return error


def contest(
    m: int,
    contenders: Mapping[str, Callable[[], Entry | None]],
    label: str = "",
    only: Collection[str] | None = None,
) -> Iterator[Row]:
    """A row for each contender that takes part. A failure costs only that contender's times."""
    rows, graphs = {}, {}
    for name, enter in contenders.items():
        if only and name not in only:
            continue
        row: Row = {"contender": name}
        try:
            with session.suspecting(f"{label} {name}"):
                entry = enter()
            if entry is None:
                continue
            row["tile"] = entry.tile
            family = entry.tile.family if isinstance(entry.tile, mg.Tile) else "kernel"
            with session.suspecting(f"{label} {name} {family}"), entry.context():
                row["relative_error"] = check(entry)
                graphs[name] = session.timer().capture(entry.calls, m)
                graphs[name].chained()
        except Exception as failure:
            row["failure"] = session.describe(failure)
            graphs.pop(name, None)
        rows[name] = row
    for name, times in session.timer().compare(graphs).items():
        rows[name].update(zip(TIMES, times, strict=True))
    yield from rows.values()
