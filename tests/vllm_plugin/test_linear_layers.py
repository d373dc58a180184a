"""vLLM's own linear layers and loaders, through the plug-in, for each format."""

import weakref

import pytest
import torch
from vllm_formats import FORMATS
from vllm_integers import DTYPE
from vllm_layers import CHECKS, HIDDEN, INNER, assert_near, build, finish, is_taken, load, loaded

from mixgemm.vllm import internals

W4A16 = FORMATS["w4a16-g128"]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", FORMATS)
def test_merged_and_row_parallel_layers(config, name, check):
    check(FORMATS[name])


@pytest.mark.parametrize("name", FORMATS)
def test_the_packed_buffer_is_the_only_copy(config, name):
    layer, (tensors, values) = build(FORMATS[name]), FORMATS[name].sample(INNER, HIDDEN)
    load(layer, tensors)
    originals = [weakref.ref(parameter) for parameter in layer.parameters() if parameter.numel()]
    (buffer,) = (parameter for parameter in finish(layer).parameters() if parameter.ndim)
    assert not any(original() is not None for original in originals)
    assert buffer.nbytes <= 1.1 * sum(tensor.nbytes for tensor in tensors.values())
    x = torch.randn(2, 3, HIDDEN).to(DTYPE)
    assert_near(layer(x), FORMATS[name].round_input(x) @ values.T)


def test_merged_projections_share_the_largest_static_scale(config):
    from vllm.model_executor.layers.linear import MergedColumnParallelLinear

    format = FORMATS["modelopt-fp8"]
    layer = build(format, MergedColumnParallelLinear, HIDDEN, [INNER, INNER])
    (gate, gate_values), (up, up_values) = (format.sample(INNER, HIDDEN) for _ in range(2))
    load(layer, gate | {"input_scale": gate["input_scale"] / 3}, 0)
    load(layer, up, 1)
    x = torch.randn(5, HIDDEN).to(DTYPE)
    assert_near(finish(layer)(x), format.round_input(x) @ torch.cat([gate_values, up_values]).T)


def test_a_gpu_without_fp8_ignores_static_scales_as_vllm_does(config, monkeypatch):
    monkeypatch.setattr(internals, "rounds_inputs_to_fp8", lambda: False)
    layer, values = loaded(FORMATS["modelopt-fp8"])
    x = torch.randn(5, HIDDEN).to(DTYPE)
    assert_near(layer(x), x.float() @ values.T)


@pytest.mark.parametrize("name", ["gptq-4-g128", "awq-g128", "w4a16-g128", "w8a8"])
def test_batch_invariant_mode(config, name, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    layer, values = loaded(FORMATS[name])
    x = torch.randn(9, HIDDEN).to(DTYPE)
    assert is_taken(layer)
    graph = torch.fx.experimental.proxy_tensor.make_fx(layer)(x).graph
    (product,) = graph.find_nodes(op="call_function", target=torch.ops.mixgemm.linear.default)
    assert product.args[-1] is True
    assert torch.equal(layer(x)[4:5], layer(x[4:5]))
    assert_near(layer(x), FORMATS[name].round_input(x) @ values.T)


@pytest.mark.parametrize("name", ["gptq-4-g128", "w4a16-g128", "w8a8"])
def test_a_lora_adapter_adds_to_the_product(config, name):
    from vllm.config import LoRAConfig
    from vllm.lora.layers import LoRAMapping, ReplicatedLinearWithLoRA
    from vllm.lora.punica_wrapper import get_punica_wrapper

    base, values = loaded(FORMATS[name])
    settings = LoRAConfig(max_lora_rank=8, lora_dtype=DTYPE)
    layer = ReplicatedLinearWithLoRA(base)
    layer.create_lora_weights(1, settings)
    a, b = (torch.randn(shape).to(DTYPE) / 4 for shape in [(8, HIDDEN), (INNER, 8)])
    layer.set_lora(0, a, b)
    punica = get_punica_wrapper(16, 4, "cpu", lora_config=settings)
    punica.update_metadata(LoRAMapping([1] * 5, [1] * 5), [1], 1, 100)
    layer.set_mapping(punica)
    x = torch.randn(5, HIDDEN).to(DTYPE)
    expected = FORMATS[name].round_input(x) @ values.T + x.float() @ (b.float() @ a.float()).T
    assert is_taken(base)
    assert_near(layer(x), expected, 1e-2)


def reload(layer, tensors):
    from vllm.model_executor.model_loader import reload

    reload.initialize_layerwise_reload(layer)
    load(layer, tensors | {"weight_shape": torch.tensor([INNER, HIDDEN])})
    reload.finalize_layerwise_reload(layer, None)


def test_reloading_keeps_the_buffers_address(config):
    from vllm.model_executor.model_loader.reload import record_metadata_for_reloading

    layer = build(W4A16)
    record_metadata_for_reloading(layer)
    load(layer, W4A16.sample(INNER, HIDDEN)[0])
    address = finish(finish(layer)).weight_packed.data_ptr()
    tensors, values = W4A16.sample(INNER, HIDDEN)
    reload(layer, tensors)
    x = torch.randn(5, HIDDEN).to(DTYPE)
    assert layer.weight_packed.data_ptr() == address
    assert_near(layer(x), x.float() @ values.T)

    layer.quant_method.layouts = {"weight_packed": "one that other values had called for"}
    with pytest.raises(RuntimeError, match="restart vLLM"):
        reload(layer, tensors)
