"""`plan`: the tile that a shape would get, and why."""

from dataclasses import dataclass, field

from mixgemm.arrays.quantized_activations import QUANTIZERS
from mixgemm.dispatch import tuned
from mixgemm.dispatch.choice import choose_tile, ranked_tiles
from mixgemm.dispatch.cost import LIMITS, estimate
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertShape
from mixgemm.dispatch.expert_planning import explain_experts
from mixgemm.dispatch.gpus import Gpu, named_or_current_gpu
from mixgemm.dispatch.legal import runnable
from mixgemm.dispatch.problem import Problem, quantized_problem
from mixgemm.dispatch.tile import Tile, positive_integer
from mixgemm.dispatch.tile_arrays import tile_arrays
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme

_INPUTS = (None, *QUANTIZERS)
_RIVALS = 4
_LIMIT_NAMES = {
    "dram": "memory bandwidth",
    "l2": "traffic from L2",
    "sm_bandwidth": "the busiest SM's loads",
    "tensor_cores": "the tensor cores",
    "issue_slots": "unpacking the weights",
    "latency": "the latency of its loads",
}


@dataclass(frozen=True)
class Plan:
    """`sm_utilization` is the share of the SMs that get a block. Printing a plan explains it."""

    tile: Tile
    blocks: int
    sm_utilization: float
    _explanation: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._explanation


def plan(
    m: int,
    n: int,
    k: int,
    *,
    bits: int = DEFAULT_BITS,
    group_size: int | None = DEFAULT_GROUP_SIZE,
    symmetric: bool = True,
    format: str | None = None,
    quantize_input: str | None = None,
    batch_invariant: bool = False,
    gpu: str | None = None,
    experts: int | None = None,
    top_k: int | None = None,
) -> Plan:
    """The tile that `linear` picks for an [m, k] input and an [n, k] weight from `quantize`.

    `gpu` is "A100", "L4", "RTX 4090", "H100" or "H200". The default is the current GPU, or an H100
    on a machine without one. With `experts`, the call is `grouped_linear`. With `top_k` too it is
    `moe`, of hidden size k and intermediate size n, and the figures are its first product's.
    """
    m, n, k = (positive_integer(name, value) for name, value in (("m", m), ("n", n), ("k", k)))
    scheme = check_scheme(bits, group_size, symmetric, format)
    if quantize_input not in _INPUTS:
        raise ValueError(f"quantize_input is {quantize_input!r}; use one of {_INPUTS}")

    def problem_of(n: int, k: int) -> Problem:
        problem = quantized_problem(0, n, k, *scheme, quantize_input=quantize_input)
        return problem._replace(batch_invariant=batch_invariant)

    target, title = named_or_current_gpu(gpu), f"M={m} N={n} K={k}, {scheme}"
    if experts is None and top_k is None:
        return _explain(runnable(problem_of(n, k)._replace(m=m), target), target, title)
    if experts is None:
        raise ValueError(f"top_k is {top_k!r}; give the number of experts too")
    chosen = 1 if top_k is None else positive_integer("top_k", top_k)
    shape = ExpertShape(positive_integer("experts", experts), chosen, k, n).checked()
    layer = shape.layer(problem_of) if top_k else ExpertLayer((problem_of(n, k),), shape.experts)
    tile, blocks, lines = explain_experts(layer, target, m)
    title += f", {chosen} of {experts} experts, on the {target.name} ({target.sms} SMs)"
    return Plan(tile, blocks, min(blocks, target.sms) / target.sms, "\n".join([title, *lines]))


def _explain(problem: Problem, gpu: Gpu, title: str) -> Plan:
    tile, ranked = choose_tile(problem, gpu), ranked_tiles(problem, gpu)
    arrays = tile_arrays(problem, gpu)
    costs = estimate(problem, gpu, arrays, problem.m)
    times, index = costs.microseconds, {tile: i for i, tile in enumerate(arrays.tiles)}

    def row(tile: Tile) -> str:
        i = index[tile]
        blocks, limit = int(costs.blocks[i]), LIMITS[costs.terms[: len(LIMITS), i].argmax()]
        return (
            f"  {tile!s:<38}{blocks:>7}{min(blocks, gpu.sms):>5}{int(costs.waves[i]):>7}"
            f"{times[i]:>10.1f}  {_LIMIT_NAMES[limit]}"
        )

    reason = (
        "`mixgemm tune` timed it as the fastest"
        if tuned.lookup(problem, gpu)
        else f"the cost model puts it first of {len(ranked)} tiles"
    )
    others = [other for other in ranked if other != tile]
    best_of_family = {other.family: other for other in reversed(others)}
    rivals = dict.fromkeys([*others[:_RIVALS], *best_of_family.values()])
    lines = [
        f"{title}, on the {gpu.name} ({gpu.sms} SMs)",
        f"{tile} wins: {reason}.",
        f"  {'tile':<38}{'blocks':>7}{'SMs':>5}{'waves':>7}{'model us':>10}  limited by",
        *map(row, [tile, *sorted(rivals, key=lambda other: times[index[other]])]),
    ]
    blocks = int(costs.blocks[index[tile]])
    return Plan(tile, blocks, min(blocks, gpu.sms) / gpu.sms, "\n".join(lines))
