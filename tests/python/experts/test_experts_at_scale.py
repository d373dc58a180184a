"""What only a real GPU can show of `moe`: graphs, large stacks, and every format and input."""

import itertools

import pytest

import mixgemm as mg
from mixgemm.arrays import native
from mixgemm.arrays.quantized_activations import QUANTIZERS

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


class TorchLayer:
    """Its experts repeat seven weights, each time in memory of its own."""

    def __init__(self, torch, count, hidden, inner, **format):
        self.torch, self.count, self.hidden, self.stacks, self.values = torch, count, hidden, [], []
        for n, k in (2 * inner, hidden), (hidden, inner):
            floats = (torch.randn(7, n, k, device="cuda") * k**-0.5).bfloat16()
            weights = [mg.quantize(w, **format) for w in floats]
            repeated = itertools.islice(itertools.cycle(weights), count)
            self.stacks.append(mg.QuantizedExperts.stack(repeated, count=count))
            self.values.append([w.dequantize(out=torch.empty(n, k).cuda()) for w in weights])

    def inputs(self, tokens, top_k, first_expert=0):
        torch = self.torch
        x = torch.randn(tokens, self.hidden, device="cuda").bfloat16()
        ids = torch.randint(first_expert, self.count, (tokens, top_k), device="cuda")
        return x, ids, torch.rand(tokens, top_k, device="cuda") + 0.2

    def run(self, x, ids, weights, **options):
        return mg.moe(x, *self.stacks, ids, weights, **options)

    def check(self, y, x, ids, weights, bound=1.2e-2):
        expected = 0
        for kind, (gate_up, down) in enumerate(zip(*self.values, strict=True)):
            gate, up = (x.float() @ gate_up.T).chunk(2, -1)
            chosen = (ids % 7 == kind) & (ids >= 0) & (ids < self.count)
            expected += (weights * chosen).sum(1, keepdim=True) * (
                gate * gate.sigmoid() * up @ down.T
            )
        assert ((y - expected).norm(dim=1) <= bound * expected.norm(dim=1)).all()


@pytest.mark.parametrize("tokens", [1, 6, 700])
def test_one_graph_serves_any_routing_with_the_same_bits(torch, tokens):
    layer = TorchLayer(torch, 64, 512, 256)
    x, ids, weights = layer.inputs(tokens, 4)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [layer.run(x, ids, weights) for _ in range(3)]
    for low, high in (0, 64), (63, 64), (-64, 128), (64, 65), (0, 3):
        ids.random_(low, high)
        graph.replay()
        layer.check(results[0], x, ids, weights)
        assert all(torch.equal(y, layer.run(x, ids, weights)) for y in results)


def test_the_last_of_1024_experts_lie_beyond_four_gigabytes(torch):
    layer = TorchLayer(torch, 1024, 2176, 1024, bits=8)
    assert layer.stacks[0].nbytes > 2**32
    for tokens, first_expert in (1, 1000), (6, 1000), (300, 1000), (9000, 0):
        inputs = layer.inputs(tokens, 8, first_expert)
        layer.check(layer.run(*inputs), *inputs)


FORMATS = [{"format": name} for name in ("mxfp4", "nvfp4", "fp8", "fp8_block")]
FORMATS += [{"bits": bits, "symmetric": bits != 3} for bits in (2, 3, 5, 6)]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_formats(torch, format):
    layer = TorchLayer(torch, 16, 640, 384, **format)
    for tokens in 1, 500:
        inputs = layer.inputs(tokens, 3)
        layer.check(layer.run(*inputs), *inputs)


@pytest.mark.parametrize("quantize_input", QUANTIZERS)
@pytest.mark.parametrize("limit", [0, 80])
def test_quantized_inputs_on_each_architecture(torch, quantize_input, limit):
    layer = TorchLayer(torch, 16, 640, 384, format="fp8_block" if "fp8" in quantize_input else None)
    native().limit_architecture(limit)
    try:
        for tokens in 1, 500:
            inputs = layer.inputs(tokens, 3)
            layer.check(layer.run(*inputs, quantize_input=quantize_input), *inputs, bound=8e-2)
    finally:
        native().limit_architecture(0)


def test_tune_stores_a_choice_that_later_calls_take(torch, tmp_path, monkeypatch):
    from mixgemm.dispatch import tuned
    from mixgemm.dispatch.expert_choice import expert_chooser
    from mixgemm.gpu.expert_plans import layer_of

    monkeypatch.setenv("MIXGEMM_TUNING_DIR", str(tmp_path))
    monkeypatch.setattr("mixgemm.tuning.tuner.EXPERT_CANDIDATES", 1)
    try:
        (winner,) = mg.tune([(64, 4, 1024, 1024)], m=2, progress=False)
        layer = TorchLayer(torch, 64, 1024, 1024)
        assert expert_chooser(*layer_of(layer.stacks, "bf16", 4)).tuned(2) == winner.tile
        inputs = layer.inputs(2, 4)
        layer.check(layer.run(*inputs), *inputs)
    finally:
        monkeypatch.undo()
        tuned.reload()
