"""The layers and formats that are measured, and a float32 reference for them."""

import functools
from typing import Any

import torch

import mixgemm as mg
from bench.experts.shapes import format_of, shape_of
from bench.harness import session
from bench.harness.coded_weights import CodedWeight
from bench.harness.contest import peer_bound
from mixgemm.tuning.expert_workload import ExpertWorkload

_MAX_ERROR = 8e-3  # in norm, after three roundings to bfloat16
_CHECKED_TOKENS = 24


@functools.lru_cache(maxsize=1)
def workload(format: str, layer: str) -> ExpertWorkload:
    """Its codes are drawn as the peers' are, since their values affect the GPU's power."""
    scheme, shape = format_of(format, layer), shape_of(format, layer)

    def random_expert(floats: Any) -> mg.QuantizedWeight:
        return CodedWeight(scheme, *floats.shape).ours()

    recorder = session.timer().framework
    return ExpertWorkload(recorder, shape, random_expert, "bfloat16", scheme.quantize_input)


def error_bound(format: str, layer: str) -> float:
    """Rounding both products' inputs to FP8 leaves as much error as the peers have."""
    quantize_input = format_of(format, layer).quantize_input
    return peer_bound(quantize_input) if quantize_input else _MAX_ERROR


class Reference:
    """The result of one launch, at a few tokens."""

    def __init__(self, work: ExpertWorkload, x: Any, ids: Any, weights: Any) -> None:
        count = min(len(x), _CHECKED_TOKENS)
        self._tokens = torch.linspace(0, len(x) - 1, count, device=x.device).long()
        x, ids, weights = x[self._tokens].float(), ids[self._tokens], weights[self._tokens]
        gate_up, down = (torch.empty(s.shape[1:], device=x.device) for s in work.stacks)
        self._expected = torch.zeros_like(x)
        for expert in ids.unique().tolist():
            for stack, dense in zip(work.stacks, (gate_up, down), strict=True):
                stack[expert].dequantize(out=dense)
            gate, up = (x @ gate_up.T).chunk(2, -1)
            share = (weights * (ids == expert)).sum(-1, keepdim=True)
            self._expected += share * ((torch.nn.functional.silu(gate) * up) @ down.T)

    def error(self, result: Any) -> float:
        return float((result[self._tokens] - self._expected).norm() / self._expected.norm())
