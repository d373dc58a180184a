"""Calls of `moe` on a random layer, in the form that the timer takes."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from mixgemm.arrays import Array, HostArray, framework_of, view_of
from mixgemm.dispatch import Gpu
from mixgemm.dispatch.expert_calls import check_moe_call
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertShape, ExpertTiles
from mixgemm.gpu.experts import moe_layer, run_moe
from mixgemm.tuning.recorders import Recorder, Step
from mixgemm.tuning.timer import COLD_BYTES, Timer, Times
from mixgemm.tuning.workload import FINALISTS
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight

_DISTINCT_EXPERTS = 5  # The others repeat their values, in memory of their own.
_MAX_COPIES = 16


class ExpertWorkload:
    """Every launch has a routing of its own, so that it finds none of its experts in L2."""

    def __init__(
        self,
        recorder: Recorder,
        shape: ExpertShape,
        quantize: Callable[[Array], QuantizedWeight],
        dtype: str,
        quantize_input: str | None = None,
    ) -> None:
        self.shape, self._recorder, self._dtype = shape, recorder, dtype
        self._quantize_input = quantize_input
        self.stacks = tuple(self._random_stack(quantize, n, k) for n, k in shape.products)
        copies = min(COLD_BYTES // sum(stack.nbytes for stack in self.stacks), _MAX_COPIES)
        self._copies = [self.stacks, *(copy.deepcopy(self.stacks) for _ in range(copies))]

    def inputs(self, m: int, skewed: bool = False) -> list[tuple[Array, Array, Array]]:
        """x, ids and weights for each launch."""
        x = self._recorder.normal((m, self.shape.hidden), self._dtype)
        upload = partial(framework_of(x).from_numpy, device=view_of(x).device)
        ids = routings(self.shape, m, skewed)
        weights = np.random.default_rng(m).dirichlet(np.ones(self.shape.top_k), ids.shape[:2])
        return [
            (x, upload(chosen), upload(shares))
            for chosen, shares in zip(ids, weights.astype(np.float32), strict=True)
        ]

    def calls(
        self, inputs: Sequence[tuple[Any, ...]], tiles: ExpertTiles | None = None
    ) -> list[Step]:
        return [
            partial(run_moe, self._check(stacks, *arrays), tiles=tiles)
            for arrays in inputs
            for stacks in self._copies
        ]

    def layer(self) -> tuple[ExpertLayer, Gpu]:
        return moe_layer(self._check(self.stacks, *self.inputs(1)[0]))

    def race(
        self, timer: Timer, m: int, choices: Sequence[ExpertTiles]
    ) -> dict[ExpertTiles, Times]:
        """Screens the choices, then fully times the first and the best few; fastest first."""
        inputs = self.inputs(m)
        calls = {choice: self.calls(inputs, choice) for choice in choices}
        screened = timer.screen(calls, m)
        finalists = dict.fromkeys(
            [choices[0], *sorted(screened, key=screened.__getitem__)[:FINALISTS]]
        )
        times = timer.compare({choice: timer.capture(calls[choice], m) for choice in finalists})
        return dict(sorted(times.items(), key=lambda item: item[1].both))

    def _check(self, stacks: tuple[Any, ...], x: Array, ids: Array, weights: Array) -> Any:
        return check_moe_call(
            x, stacks[0], stacks[1], ids, weights, quantize_input=self._quantize_input
        )

    def _random_stack(
        self, quantize: Callable[[Array], QuantizedWeight], n: int, k: int
    ) -> QuantizedExperts:
        count = self.shape.experts
        distinct = [
            quantize(self._recorder.normal((n, k), self._dtype) * k**-0.5)
            for _ in range(min(count, _DISTINCT_EXPERTS))
        ]
        return QuantizedExperts.stack(islice(cycle(distinct), count), count=count)


def routings(shape: ExpertShape, m: int, skewed: bool = False) -> HostArray:
    """int32 [launch, token, top k]. If `skewed`, a tenth of the experts get about half the choices,
    as far as that can be when no token takes an expert twice."""
    rng, launches = np.random.default_rng(m), 16 if m <= 8 else 4 if m <= 512 else 2
    count, top_k = shape.experts, shape.top_k
    if m == 1 and not skewed:  # Dealt from one deck, an expert comes again as late as it can.
        deck = rng.permutation(count)[np.arange(launches * top_k) % count]
        return deck.reshape(launches, 1, top_k).astype(np.int32)
    keys = rng.random((launches, m, count), np.float32)
    if skewed:
        hot = max(1, round(count / 10))
        for launch in keys:
            places = rng.permutation(count)[:hot]
            ranks = launch[:, places].argsort(axis=1).argsort(axis=1)
            wanted = np.minimum(rng.binomial(top_k, 0.5, (m, 1)), hot)
            launch[:, places] = np.where(ranks < wanted, -1, 2)
    return np.argpartition(keys, top_k - 1)[..., :top_k].astype(np.int32)
