import subprocess
import sys

import pytest
import torch
from tiny_models import assert_close, dtype_on
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from mixgemm.torch import QuantLinear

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
def test_epilogue_and_gradients_match_the_float_layer(device, activation, gated):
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


def test_opcheck_of_the_expansion(device):
    layer = layer_on(device)
    operands = layer.packed, layer._layout, torch.bfloat16
    assert set(torch.library.opcheck(torch.ops.mixgemm.dequantize, operands).values()) == {
        "SUCCESS"
    }


def test_is_registered_without_transformers():
    check = "torch.ops.mixgemm.linear; assert 'transformers' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", f"import sys, torch, mixgemm.torch_ops; {check}"], check=True
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_gradients_have_the_inputs_type(device, dtype):
    layer = layer_on(device)
    x = torch.randn(3, 96, dtype=dtype, device=device, requires_grad=True)
    layer(x).sum().backward()
    assert x.grad.dtype == dtype
    assert_close(x.grad[0].bfloat16(), layer.dequantize(torch.float32).sum(0))


def test_forward_mode_gives_the_float_layers_tangent(device):
    layer = layer_on(device).requires_grad_(False)
    x, tangent = (random(layer, 3, 96).detach() for _ in range(2))
    expected = torch.func.jvp(
        lambda x: functional.silu(x @ layer.dequantize(x.dtype).T + layer.bias),
        (x.float(),),
        (tangent.float(),),
    )[1]
    assert_close(
        torch.func.jvp(lambda x: layer(x, activation="silu"), (x,), (tangent,))[1], expected, 2
    )
    with forward_ad.dual_level():
        y = layer(forward_ad.make_dual(x, tangent), activation="silu")
        assert_close(forward_ad.unpack_dual(y).tangent, expected, 2)
    layer.quantize_input = "int8_row"
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(layer, (x,), (tangent,))


@torch.no_grad()
def test_only_plain_calls_skip_the_dispatcher(device):
    layer = layer_on(device)
    x, other = random(layer, 3, 96), random(layer, 3, 96)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        y = layer(other)
    assert "mixgemm::linear" not in {event.name for event in profile.events()}
    assert torch.equal(make_fx(layer)(x)(other), y)
    assert_close(torch.vmap(layer)(other[:, None])[:, 0], y)


def test_a_meta_layer_takes_only_meta_inputs():
    layer = layer_on("cpu").to("meta")
    assert layer(torch.empty(3, 96, device="meta")).shape == (3, 64)
    with pytest.raises(ValueError, match="weight is on the meta device"):
        layer(torch.ones(3, 96))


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
