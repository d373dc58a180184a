"""PEFT over a model quantized with the defaults, against PEFT over its dequantized twin."""

import copy

import peft
import pytest
import torch
from tiny_models import assert_close, dequantized, dtype_on, logits_of, prompts, tiny_model

from mixgemm.torch import QuantLinear, from_pretrained, quantize_model, save_pretrained

pytestmark = pytest.mark.filterwarnings("ignore:.*stored in 8 bits")

CONFIGS = {
    "named": peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False),
    "all": peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False),
    "dora": peft.LoraConfig(r=4, target_modules=["v_proj"], init_lora_weights=False, use_dora=True),
}


@pytest.fixture
def models(device):
    """The quantized model, and its twin in float32 on the CPU."""
    source = tiny_model().to(dtype_on(device))
    twin = dequantized(source)
    return quantize_model(source, device=device), twin


def adapted(model, kind):
    torch.manual_seed(1)
    return peft.get_peft_model(model, copy.deepcopy(CONFIGS[kind]))


def trained_in_full(model, module, init_lora_weights=False):
    torch.manual_seed(1)
    config = peft.LoraConfig(
        r=4,
        target_modules=["o_proj"],
        modules_to_save=[module],
        init_lora_weights=init_lora_weights,
    )
    return peft.get_peft_model(model, config)


def gradients(model):
    tokens = prompts().to(model.device)
    model.train()(tokens, labels=tokens).loss.backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def relative_error(actual, expected):
    return (actual.cpu().float() - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    ("kind", "reentrant"), [("named", None), ("dora", None), ("all", False), ("all", True)]
)
def test_a_new_adapter_gets_the_twins_gradients(models, kind, reentrant):
    model, twin = (adapted(each, kind) for each in models)
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    actual, expected = gradients(model), gradients(twin)
    assert actual.keys() == expected.keys()
    for name, gradient in actual.items():
        assert_close(gradient, expected[name], rounding_steps=10)


def test_trains_after_the_usual_preparation(models):
    model, twin = (adapted(peft.prepare_model_for_kbit_training(each), "named") for each in models)
    expected = gradients(twin)
    for name, gradient in gradients(model).items():
        assert_close(gradient, expected[name], rounding_steps=10)


@pytest.mark.parametrize("route", ["from_pretrained", "load_adapter"])
def test_loads_an_adapter_that_was_trained_in_floats(models, route, tmp_path):
    model, twin = models[0], adapted(models[1], "all")
    twin.save_pretrained(tmp_path)
    if route == "load_adapter":
        model.load_adapter(str(tmp_path))
    else:
        model = peft.PeftModel.from_pretrained(model, tmp_path)
    assert_close(logits_of(model), logits_of(twin), rounding_steps=8)


def test_a_saved_adapter_fits_the_float_model(models, tmp_path):
    model = adapted(models[0], "named")
    model.save_pretrained(tmp_path)
    twin = peft.PeftModel.from_pretrained(models[1], tmp_path)
    assert_close(logits_of(model), logits_of(twin), rounding_steps=8)


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize("kind", ["named", "dora"])
def test_a_merged_model_keeps_its_adapters_effect(models, device, kind, safe_merge, tmp_path):
    without = logits_of(models[1])
    model = adapted(models[0], kind)
    expected = logits_of(model).cpu().float()
    with pytest.warns(UserWarning, match="8 bits"):
        merged = model.merge_and_unload(safe_merge=safe_merge)
    assert relative_error(logits_of(merged), expected) < 0.1 * relative_error(without, expected)
    assert {m.weight.bits for m in merged.modules() if isinstance(m, QuantLinear)} == {4, 8}
    save_pretrained(merged, tmp_path / "merged")
    assert_close(
        logits_of(from_pretrained(tmp_path / "merged", device=device)), logits_of(merged), 4
    )


def test_unmerging_and_unloading_restore_the_model(models):
    before = logits_of(models[0]).cpu().float()
    model = adapted(models[0], "named")
    assert_close(logits_of(copy.deepcopy(model).unload()), before, rounding_steps=4)
    effect = relative_error(logits_of(model), before)
    model.merge_adapter()
    with model.disable_adapter():
        assert relative_error(logits_of(model), before) < 0.1 * effect


@pytest.mark.parametrize("module", ["k_proj", "down_proj", "mlp", "input_layernorm"])
def test_modules_to_save_are_trained_in_full(models, module):
    model, twin = (trained_in_full(each, module) for each in models)
    actual, expected = gradients(model), gradients(twin)
    assert actual.keys() == expected.keys()
    for name, gradient in actual.items():
        assert_close(gradient, expected[name], rounding_steps=10)


@pytest.mark.parametrize("route", ["from_pretrained", "load_adapter"])
@pytest.mark.parametrize("module", ["k_proj", "mlp"])
def test_modules_to_save_load_from_a_float_models_adapter(models, module, route, tmp_path):
    model, plain = models
    twin = trained_in_full(copy.deepcopy(plain), module)
    for name, parameter in twin.named_parameters():
        if "modules_to_save" in name:
            parameter.data *= -2
    twin.save_pretrained(tmp_path)
    if route == "load_adapter":
        plain.load_adapter(str(tmp_path))
        if not torch.allclose(logits_of(plain), logits_of(twin), atol=1e-4):
            pytest.skip("this transformers drops modules_to_save for a float model too")
        model.load_adapter(str(tmp_path))
    else:
        model = peft.PeftModel.from_pretrained(model, tmp_path)
    assert_close(logits_of(model), logits_of(twin), rounding_steps=8)


def test_modules_to_save_may_hold_experts():
    model = quantize_model(tiny_model("gpt_oss", num_local_experts=4, head_dim=16))
    before = logits_of(model)
    model = trained_in_full(model, "experts", init_lora_weights=True)
    assert_close(logits_of(model), before, rounding_steps=8)
    stacks = [value for name, value in gradients(model).items() if name.endswith("down_proj")]
    assert len(stacks) == model.config.num_hidden_layers
    assert all(gradient.any() for gradient in stacks)


def test_pissa_starts_from_the_models_own_output():
    model = quantize_model(tiny_model())
    before = logits_of(model)
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights="pissa")
    assert relative_error(logits_of(peft.get_peft_model(model, config)), before) < 0.02


def test_an_adapter_of_float_experts_is_refused(tmp_path):
    source = tiny_model("gpt_oss", num_local_experts=4, head_dim=16)
    config = peft.LoraConfig(target_modules=["q_proj"], target_parameters=["experts.down_proj"])
    peft.get_peft_model(copy.deepcopy(source), config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="changes experts"):
        peft.PeftModel.from_pretrained(quantize_model(source), tmp_path)


def test_an_adapters_folder_is_neither_a_model_nor_a_place_for_one(tmp_path):
    model = adapted(quantize_model(tiny_model()), "named")
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="is a PEFT adapter"):
        from_pretrained(tmp_path)
    with pytest.raises(FileExistsError, match="would apply to the saved model"):
        save_pretrained(model.merge_and_unload(), tmp_path, overwrite=True)
