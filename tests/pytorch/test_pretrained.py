import json

import pytest
import safetensors.torch
import torch
import transformers
from gptq_files import words
from tiny_models import assert_close, dequantized, dtype_on, logits_of, tiny_model
from torch import nn

from mixgemm.cli import main
from mixgemm.torch import QuantLinear, from_pretrained, quantize_model, save_pretrained

GROUP = 32
CONFIGS = {
    "gptq": {"bits": 4, "group_size": GROUP, "sym": False, "checkpoint_format": "gptq_v2"},
    "awq": {"bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"},
    "compressed-tensors": {
        "format": "pack-quantized",
        "config_groups": {
            "all": {
                "targets": ["Linear"],
                "weights": {"num_bits": 4, "group_size": GROUP, "symmetric": False},
            }
        },
    },
}


def stored(method, codes, zeros, scales, groups):
    if method == "gptq":
        tensors = {"qweight": words(codes).T, "qzeros": words(zeros.T), "scales": scales.T}
        return tensors | {"g_idx": groups.int(), "bias": torch.zeros(len(codes)).half()}
    if method == "awq":
        order = 0, 2, 4, 6, 1, 3, 5, 7
        return {
            "qweight": words(codes.T, order),
            "qzeros": words(zeros.T, order),
            "scales": scales.T,
        }
    tensors = {"weight_packed": words(codes), "weight_zero_point": words(zeros.T).T}
    return tensors | {"weight_scale": scales, "weight_shape": torch.tensor(codes.shape)}


def write_checkpoint(folder, method, scattered=(), edit=lambda tensors: None):
    """Writes random codes in `method`'s layout, and returns the float model that they mean."""
    model = tiny_model()
    tensors = {key: value.clone() for key, value in model.state_dict().items()}
    for name, layer in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(layer, nn.Linear):
            n, k = layer.weight.shape
            codes, zeros = torch.randint(16, (n, k)), torch.randint(6, 10, (n, k // GROUP))
            scales = (0.02 * torch.rand(n, k // GROUP)).half()
            groups = (torch.randperm(k) if name.endswith(scattered) else torch.arange(k)) // GROUP
            layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups].float()
            del tensors[f"{name}.weight"]
            for key, tensor in stored(method, codes, zeros, scales, groups).items():
                tensors.setdefault(f"{name}.{key}", tensor.contiguous())
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = {"quantization_config": {"quant_method": method} | CONFIGS[method]}
    (folder / "config.json").write_text(json.dumps(model.config.to_diff_dict() | settings))
    return model


@pytest.mark.parametrize("method", CONFIGS)
def test_loads_other_tools_checkpoints(device, method, tmp_path):
    reference = write_checkpoint(tmp_path, method)
    model = from_pretrained(tmp_path, device=device, dtype=dtype_on(device))
    block = model.model.layers[1]
    assert isinstance(block.self_attn.qkv_proj, QuantLinear)
    assert block.mlp.gate_up_proj.bias is None
    assert model.state_dict()["model.layers.0.mlp.up_proj.scales"].dtype == torch.float16
    assert_close(logits_of(model), logits_of(reference), rounding_steps=4)


def test_projections_with_unlike_act_orders_stay_apart(tmp_path):
    reference = write_checkpoint(tmp_path, "gptq", scattered=("k_proj", "down_proj"))
    model = from_pretrained(tmp_path, device="cpu")
    block = model.model.layers[0]
    assert type(block.self_attn.k_proj) is QuantLinear
    assert isinstance(block.mlp.gate_up_proj, QuantLinear)
    assert_close(logits_of(model), logits_of(reference))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "lacks 1 of the model's tensors"),
        (lambda tensors: tensors.pop("model.layers.1.self_attn.k_proj.bias"), "lacks its bias"),
        (lambda tensors: tensors.update({"model.layers.0.mlp.act.scales": torch.ones(9)}), "AWQ"),
    ],
)
def test_refuses_a_model_that_would_be_wrong(edit, message, tmp_path):
    write_checkpoint(tmp_path, "awq", edit=edit)
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path, device="cpu")


def test_refuses_to_quantize_twice(tmp_path):
    write_checkpoint(tmp_path, "awq")
    with pytest.raises(ValueError, match=r"already quantized \(awq\); leave out bits"):
        from_pretrained(tmp_path, bits=8)


def test_quantizes_a_float_checkpoint(device, tmp_path):
    source = tiny_model("llama", tie_word_embeddings=True).to(dtype_on(device))
    source.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, bits=8, group_size=None, device=device)
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {device}
    reference = dequantized(source, bits=8, group_size=None)
    assert_close(logits_of(model), logits_of(reference), rounding_steps=4)


@pytest.mark.parametrize("save", [save_pretrained, lambda model, path: model.save_pretrained(path)])
@pytest.mark.parametrize(
    "options",
    [
        {"symmetric": False},
        {"skip": ()},
        {"bits": 8, "quantize_input": "int8_row"},
        {"format": "fp8", "quantize_input": "fp8_block128"},
    ],
)
def test_saving_round_trips(device, save, options, tmp_path):
    model = tiny_model(tie_word_embeddings=True).bfloat16()
    model.generation_config.eos_token_id = [3, 5]
    model.model.rotary_emb = tiny_model().model.rotary_emb  # the cast rounded its frequencies
    save(quantize_model(model, device=device, **options), tmp_path)
    loaded = from_pretrained(tmp_path, device=device)
    torch.testing.assert_close(dict(loaded.state_dict()), dict(model.state_dict()), rtol=0, atol=0)
    assert torch.equal(logits_of(loaded), logits_of(model))
    assert loaded.generation_config.eos_token_id == [3, 5]
    if "skip" not in options:
        assert loaded.lm_head.weight is loaded.model.embed_tokens.weight


def test_transformers_itself_loads_and_shards_our_checkpoints(tmp_path):
    write_checkpoint(tmp_path, "gptq")
    model = from_pretrained(tmp_path, device="cpu", fuse=False)
    model.save_pretrained(tmp_path / "ours", max_shard_size="20KB")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours")
    assert isinstance(loaded.model.layers[0].self_attn.qkv_proj, QuantLinear)
    assert_close(logits_of(loaded), logits_of(model))


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_agrees_with_the_quantize_command(family, tmp_path):
    source = tiny_model(family)
    source.save_pretrained(tmp_path / "float")
    assert main(["quantize", str(tmp_path / "float"), str(tmp_path / "ours"), "--bits", "8"]) == 0
    for name, options in (("float", {"bits": 8}), ("ours", {})):
        model = from_pretrained(tmp_path / name, device="cpu", **options)
        assert sum(isinstance(module, QuantLinear) for module in model.modules()) == (
            14 if family == "qwen2" else 8
        )
        error = (logits_of(model) - logits_of(source)).norm() / logits_of(source).norm()
        assert 0 < error < 0.03


@pytest.mark.gpu
def test_the_float_model_is_never_on_the_gpu(tmp_path):
    source = tiny_model(hidden_size=256, intermediate_size=1024, num_hidden_layers=16).half()
    source.save_pretrained(tmp_path)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    from_pretrained(tmp_path, device="cuda")
    assert torch.cuda.max_memory_allocated() - before < source.get_memory_footprint() / 2
