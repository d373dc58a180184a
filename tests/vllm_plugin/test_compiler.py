"""The plug-in's passes, under PyTorch's compiler and vLLM's pass manager, and the cache's key."""

from functools import partial

import pytest
import torch
import vllm_process
from torch._inductor.pattern_matcher import fwd_only
from torch.nn import functional
from vllm import envs
from vllm.compilation.decorators import support_torch_compile
from vllm.config import CompilationConfig, CompilationMode
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm_formats import FORMATS
from vllm_integers import DTYPE
from vllm_layers import HIDDEN, INNER, assert_near, build, loaded

from mixgemm.vllm.gate_fusion import fuse_gates

W4A16 = FORMATS["w4a16-g128"]
HALF = INNER // 2
PASS_KEY = "post_grad_custom_post_pass"


def calls(graph):
    return [node for node in graph.nodes if node.op == "call_function"]


@support_torch_compile
class GatedProjection(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        super().__init__()
        self.projection, self.values = loaded(W4A16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return SiluAndMul.forward_native(self.projection(x))


@pytest.fixture
def compiling(config, monkeypatch, tmp_path):
    """A configuration under which vLLM compiles the models that are built."""
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass

    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # This pass looks up compiled ops that a CPU lacks.
    monkeypatch.setattr(FixFunctionalizationPass, "__call__", lambda *_: None)
    compilation = CompilationConfig(
        mode=CompilationMode.VLLM_COMPILE,
        backend="inductor",
        compile_sizes=[],
        ir_enable_torch_wrap=True,
    )
    with vllm_process.configured(compilation_config=compilation) as config, torch.inference_mode():
        yield config


def test_vllms_compiler_fuses_the_gate_for_any_number_of_tokens(compiling, monkeypatch):
    from mixgemm.cpu import product

    run, epilogues = product.run, []
    monkeypatch.setattr(
        product, "run", lambda call: epilogues.append((call.activation, call.gated)) or run(call)
    )
    model = GatedProjection(vllm_config=compiling)
    for tokens in (17, 3, 1):
        x = torch.randn(tokens, HIDDEN).to(DTYPE)
        with set_forward_context(None, compiling):
            assert_near(model(x), SiluAndMul.forward_native(x.float() @ model.values.T))
    assert epilogues == [("silu", True)] * 3


@support_torch_compile
class NormedProjection(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix="", make_norm, between):
        super().__init__()
        self.projection, self.between = loaded(W4A16)[0], between
        self.norm = make_norm(INNER).to(DTYPE)
        self.norm.weight.data.uniform_(0.5, 2)

    def forward(self, x: torch.Tensor, residual: torch.Tensor):
        return self.norm(self.between(self.projection(x)), residual)


@pytest.mark.parametrize(
    ("make_norm", "between", "calls_of_ours"),
    [
        (RMSNorm, lambda y: y, 1),
        (RMSNorm, lambda y: y * 3, 0),
        (GemmaRMSNorm, lambda y: y, 0),
        (partial(RMSNorm, var_hidden_size=HALF), lambda y: y, 0),
    ],
)
def test_only_a_plain_norm_straight_after_a_product_is_ours(
    compiling, make_norm, between, calls_of_ours
):
    model = NormedProjection(vllm_config=compiling, make_norm=make_norm, between=between)
    for tokens in (17, 1):
        x, residual = (torch.randn(tokens, width).to(DTYPE) for width in (HIDDEN, INNER))
        expected = model.forward(x, residual.clone())
        with set_forward_context(None, compiling):
            model(x, residual.clone())
            with torch.profiler.profile() as trace:
                results = model(x, residual)
        names = [event.name for event in trace.events()]
        assert names.count("mixgemm_internal::add_rms_norm") == calls_of_ours
        for result, wanted in zip(results, expected, strict=True):
            assert_near(result.float(), wanted.float(), 1e-2)


def gelu(approximate):
    return lambda y: GeluAndMul.forward_native(type("", (), {"approximate": approximate}), y)


def shared_activation(y):
    gate = functional.silu(y[..., :HALF])
    return gate * y[..., HALF:] + gate


def shared_product(y):
    return SiluAndMul.forward_native(y) + y.sum()


@pytest.mark.parametrize(
    ("gate", "fused"),
    [
        (gelu("none"), "gelu"),
        (gelu("tanh"), "gelu_tanh"),
        (lambda y: y[..., HALF:] * functional.silu(y[..., :HALF]), "silu"),
        (lambda y: functional.silu(y[..., HALF:]) * y[..., :HALF], None),
        (lambda y: functional.silu(y[..., ::2]) * y[..., 1::2], None),
        (lambda y: functional.silu(y[..., :HALF].clamp(max=1)) * y[..., HALF:], None),
        (lambda y: functional.silu(y[..., :HALF]) + y[..., HALF:], None),
        (lambda y: functional.relu(y[..., :HALF]) * y[..., HALF:], None),
        (lambda y: SiluAndMul.forward_native(y + 1), None),  # as with a LoRA adapter
        (shared_activation, None),
        (shared_product, None),
    ],
)
def test_only_an_exact_and_unshared_gate_is_fused(config, log, gate, fused):
    layer, _ = loaded(W4A16)
    x = torch.randn(3, HIDDEN).to(DTYPE)
    module = fwd_only(lambda x: gate(layer(x)), [x])
    fuse_gates(module.graph)
    module.recompile()
    product, *others = calls(module.graph)
    assert product.args[5:7] == (fused, bool(fused))
    assert bool(others) != bool(fused)
    assert_near(module(x).float(), gate(layer(x)).float(), 1e-2)
    assert log() == []


def test_a_static_scales_rounding_is_traced_and_the_gate_still_fused(config):
    format = FORMATS["modelopt-fp8"]
    (layer, values), x = loaded(format), torch.randn(3, HIDDEN).to(DTYPE)
    module = fwd_only(lambda x: SiluAndMul.forward_native(layer(x)), [x])
    fuse_gates(module.graph)
    module.recompile()
    assert calls(module.graph)[-1].args[5:7] == ("silu", True)
    assert_near(module(x), SiluAndMul.forward_native(format.round_input(x) @ values.T))


def test_a_pass_of_the_users_stays(config):
    options = config.compilation_config.inductor_compile_config
    options[PASS_KEY] = theirs = object()
    build(W4A16)
    assert options[PASS_KEY] is theirs


def cache_key(config):
    from vllm.compilation.caching import aot_compile_hash_factors

    return tuple(aot_compile_hash_factors(config))


def test_the_cache_key_follows_the_plugin_and_the_layouts(config, monkeypatch):
    import hashlib

    from mixgemm.vllm import compile_key

    def key_after_loading(name):
        monkeypatch.setattr(compile_key, "_digest", hashlib.sha256())
        loaded(FORMATS[name])
        return cache_key(config)

    key = key_after_loading("w4a16-g128")
    assert key_after_loading("w4a16-g128") == key
    assert key_after_loading("w4a16-g32-asymmetric") != key
    assert key_after_loading("w4a8-packed") != key
    monkeypatch.setattr(compile_key, "_digest", hashlib.sha256())  # switched off
    assert cache_key(config) != key
    monkeypatch.delitem(envs.environment_variables, "MIXGEMM_VLLM")  # not installed
    assert cache_key(config) != key
