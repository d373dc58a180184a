"""The layers and formats that are measured, and a float32 reference for them."""

import functools
from typing import Any

import torch

import mixgemm as mg
from bench.experts.shapes import scheme_of, shape_of
from bench.harness import session
from mixgemm.tuning.expert_workload import ExpertWorkload

MAX_ERROR = 8e-3  # in norm, after three roundings to bfloat16
_CHECKED_TOKENS = 24


@functools.lru_cache(maxsize=1)
def workload(format: str, layer: str) -> ExpertWorkload:
    shape = shape_of(format, layer)
    quantize = functools.partial(mg.quantize, **scheme_of(format, layer)._asdict())
    return ExpertWorkload(session.timer().framework, shape, quantize, "bfloat16")


class Reference:
    """The result of one launch, at a few tokens."""

    def __init__(self, work: ExpertWorkload, x: Any, ids: Any, weights: Any) -> None:
        self._tokens = torch.linspace(0, len(x) - 1, min(len(x), _CHECKED_TOKENS)).long().cuda()
        x, ids, weights = x[self._tokens].float(), ids[self._tokens], weights[self._tokens]
        gate_up, down = (torch.empty(s.shape[1:], device="cuda") for s in work.stacks)
        self._expected = torch.zeros_like(x)
        for expert in ids.unique().tolist():
            for stack, dense in zip(work.stacks, (gate_up, down), strict=True):
                stack[expert].dequantize(out=dense)
            gate, up = (x @ gate_up.T).chunk(2, -1)
            share = (weights * (ids == expert)).sum(-1, keepdim=True)
            self._expected += share * ((torch.nn.functional.silu(gate) * up) @ down.T)

    def error(self, result: Any) -> float:
        return float((result[self._tokens] - self._expected).norm() / self._expected.norm())
