import pytest
import torch
from tiny_models import assert_close, dtype_on
from torch import nn
from torch.nn import functional

from mixgemm.torch import QuantLinear
from mixgemm.torch_ops import op

ACTIVATIONS = {
    None: lambda x: x,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}


def layer_on(device, k=96, n=64):
    linear = nn.Linear(k, n, dtype=dtype_on(device), device=device)
    return QuantLinear.from_linear(linear, group_size=32)


def random(layer, *shape):
    return torch.randn(shape).to(layer.bias).requires_grad_()


@pytest.mark.parametrize("fused", [False, True])
def test_opcheck(device, fused):
    layer = layer_on(device)
    epilogue = (random(layer, 2, 3, 32), "silu", True) if fused else (None, None, False)
    operands = random(layer, 2, 3, 96), layer.packed, layer._layout, layer.bias
    outcomes = torch.library.opcheck(
        torch.ops.mixgemm.linear,
        (*operands, *epilogue, None if fused else torch.float32, None, False),
    )
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_epilogue_and_gradients_match_the_float_layer(device, activation, gated, monkeypatch):
    monkeypatch.setattr(op, "_SLAB_FEATURES", 64)
    layer = layer_on(device)
    leaves = random(layer, 2, 3, 96), layer.bias, random(layer, 2, 3, 32 if gated else 64)
    y = layer(leaves[0], activation=activation, gated=gated, residual=leaves[2])

    x, bias, residual = (leaf.detach().cpu().float().requires_grad_() for leaf in leaves)
    sums = x @ torch.from_numpy(layer.weight.dequantize()).T + bias
    gate, up = sums.chunk(2, -1) if gated else (sums, 1)
    expected = ACTIVATIONS[activation](gate) * up + residual

    assert_close(y, expected)
    upstream = torch.randn_like(y)
    references = torch.autograd.grad(expected, (x, bias, residual), upstream.cpu().float())
    for gradient, reference in zip(
        torch.autograd.grad(y, leaves, upstream), references, strict=True
    ):
        assert_close(gradient, reference, rounding_steps=2)


def test_compiles_once_for_every_batch_size(device):
    layer = layer_on(device)

    def function(x):
        return layer(x * 2, activation="silu", gated=True)

    # Inductor adds nothing on the CPU but a C++ build.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for index, batch in enumerate((3, 17, 70)):
        x = random(layer, batch, 96)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            y = compiled(x)
        assert torch.equal(y, function(x))
        assert_close(*(torch.autograd.grad(z.sum(), x)[0] for z in (y, function(x))), 2)


@pytest.mark.gpu
@torch.no_grad()
def test_runs_in_the_compilers_cuda_graphs():
    layer = layer_on("cuda")
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):  # a warm-up, the capture, and replays
        x = random(layer, 5, 96)
        assert torch.equal(compiled(x), layer(x))


@pytest.mark.gpu
@torch.no_grad()
def test_is_captured_without_a_warm_up():
    layer, graph = layer_on("cuda"), torch.cuda.CUDAGraph()
    x = random(layer, 5, 96)
    with torch.cuda.graph(graph):
        y = layer(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, layer(x))
