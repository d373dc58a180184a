"""A random mixture-of-experts layer for the peers to pack, and its float32 result."""

import torch
from torch import Tensor

from bench.harness.coded_weights import CodedWeight
from bench.harness.formats import WeightFormat
from mixgemm.dispatch.expert_layer import ExpertShape

_CHECKED_TOKENS = 32
_EXPANDED_WEIGHTS = 64 << 20  # at a time


def sample(rows: Tensor) -> Tensor:
    """The tokens that are checked, evenly spread."""
    return rows[:: -(-len(rows) // _CHECKED_TOKENS)]


class Mixture:
    """y[t] = sum over j of weights[t, j] * down[e] @ (silu(gate[e] @ x[t]) * (up[e] @ x[t])).

    There, e = ids[t, j]. `gate_up` holds all of the gate's channels, then all of up's.
    """

    def __init__(self, format: WeightFormat, shape: ExpertShape) -> None:
        self.format = format
        self.experts, self.top_k, self.hidden, self.intermediate = shape
        self.gate_up, self.down = (
            CodedWeight(format, n, k, (shape.experts,)) for n, k in shape.products
        )

    def expected(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """For the `sample` of the tokens, none of which may take an expert twice."""
        x, ids, weights = sample(x).float(), sample(ids), sample(weights)
        shares = x.new_zeros(len(x), self.experts).scatter_(1, ids.long(), weights)
        y = torch.zeros_like(x)
        at_once = max(1, _EXPANDED_WEIGHTS // (self.gate_up.n * self.gate_up.k))
        for experts in ids.unique().split(at_once):
            gate, up = (x @ self.gate_up.dense(experts).mT).chunk(2, -1)
            middle = torch.nn.functional.silu(gate) * up * shares.t()[experts, :, None]
            y += (middle @ self.down.dense(experts).mT).sum(0)
        return y
