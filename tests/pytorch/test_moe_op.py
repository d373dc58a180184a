"""`mixgemm.packed.moe` and its op, against the same layer in plain PyTorch."""

import pytest
import torch
from tiny_models import assert_close, dtype_on
from torch.nn import functional

import mixgemm as mg
from mixgemm import packed

EXPERTS, HIDDEN, INNER = 4, 64, 32
GATES = {
    "silu": lambda gate, up: functional.silu(gate) * up,
    "gelu": lambda gate, up: functional.gelu(gate) * up,
    "swiglu_oai": lambda gate, up: (
        gate.clamp(max=7) * (1.702 * gate.clamp(max=7)).sigmoid() * (up.clamp(-7, 7) + 1)
    ),
}


class Layer:
    def __init__(self, device):
        self.stacks, self.values = [], []
        for n, k in (2 * INNER, HIDDEN), (HIDDEN, INNER):
            floats = torch.randn(EXPERTS, n, k, device=device) / k**0.5
            experts = mg.QuantizedExperts.stack(mg.quantize(w, group_size=32) for w in floats)
            self.stacks.append(packed.pack(experts))
            values = torch.stack([torch.from_numpy(expert.dequantize()) for expert in experts])
            self.values.append(values.to(device))
        # Expert 3 is unused, one token repeats an expert, and two ids are out of range.
        ids = [[[0, 1], [2, 2], [-1, 0]], [[1, 4], [2, 0], [1, 2]]]
        self.ids = torch.tensor(ids, device=device)
        shapes = {"x": (2, 3, HIDDEN), "expert_weights": (2, 3, 2), "residual": (2, 3, HIDDEN)}
        shapes |= {"gate_up_bias": (EXPERTS, 2 * INNER), "down_bias": (EXPERTS, HIDDEN)}
        place = {"device": device, "dtype": dtype_on(device)}
        self.inputs = {name: torch.randn(shape, **place) for name, shape in shapes.items()}
        # Some of the sums pass the clamps, and none comes near enough for rounding to decide.
        self.inputs["gate_up_bias"][:, ::4] = 15
        self.inputs["gate_up_bias"][:, 1::8] = -15
        for tensor in self.inputs.values():
            tensor.requires_grad_()

    def ours(self, x, expert_weights, **options):
        return packed.moe(x, *self.stacks, self.ids, expert_weights, **options)

    def plain(self, x, expert_weights, residual, gate_up_bias, down_bias, activation="silu"):
        ids = self.ids.clamp(0, EXPERTS - 1)
        sums = torch.einsum("btjnk,btk->btjn", self.values[0][ids], x.float()) + gate_up_bias[ids]
        hidden = GATES[activation](*sums.chunk(2, -1))
        outputs = torch.einsum("btjnk,btjk->btjn", self.values[1][ids], hidden) + down_bias[ids]
        return (outputs * (expert_weights * (ids == self.ids))[..., None]).sum(2) + residual

    def results(self, function, **options):
        """The output, and the gradient of each input."""
        y = function(**self.inputs, **options)
        slope = torch.linspace(-1, 1, y.numel(), device=y.device).view_as(y)
        return y, *torch.autograd.grad((y * slope).sum(), list(self.inputs.values()))


def assert_all_close(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, rounding_steps=3)


@pytest.mark.parametrize("activation", GATES)
def test_result_and_gradients(device, activation):
    layer = Layer(device)
    results = [layer.results(each, activation=activation) for each in (layer.ours, layer.plain)]
    assert_all_close(*results)


def test_registration(device):
    layer = Layer(device)
    x, weights, residual, *biases = layer.inputs.values()
    for optional in (*biases, "silu", residual), (None, None, "silu", None):
        operands = x, *layer.stacks[0], *layer.stacks[1], layer.ids, weights, *optional
        torch.library.opcheck(torch.ops.mixgemm.moe.default, (*operands, None, False))


def test_compiled(device):
    layer, backend = Layer(device), "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(layer.ours, backend=backend, fullgraph=True)
    assert_all_close(layer.results(compiled), layer.results(layer.plain))


def test_forward_mode_is_refused():
    layer = Layer("cpu")
    x, weights = (layer.inputs[name].detach() for name in ("x", "expert_weights"))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: layer.ours(x, weights), (x,), (x,))


@pytest.mark.gpu
def test_one_graph_serves_any_routing_in_both_passes():
    layer, graph, stream = Layer("cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        layer.results(layer.ours)  # cuBLAS sets itself up at its first use.
    with torch.cuda.graph(graph, stream=stream):
        results = layer.results(layer.ours)
    layer.ids.add_(1)
    graph.replay()
    assert_all_close(results, layer.results(layer.plain))
