"""Experts as each tool stores them, against transformers given the same values as floats."""

import pytest
import torch
from architectures import as_matrices, output_of, stacks_of, tiny
from gptq_files import GROUP, one_by_one, read, words, write
from tiny_models import assert_close

import mixgemm.torch as mgt
from mixgemm.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*does not quantize")

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


# Each of these overwrites the float `w` with random values, and gives the tensors that hold them.
def integers(w, group_index):
    n, k = w.shape
    codes, zeros = torch.randint(16, (n, k)), torch.randint(1, 16, (n, k // GROUP))
    scales = (0.01 + 0.01 * torch.rand(n, k // GROUP)).half()
    w.copy_((codes - zeros[:, group_index]) * scales.float()[:, group_index])
    return codes, zeros, scales


def awq(w, _):
    codes, zeros, scales = integers(w, torch.arange(w.shape[1]) // GROUP)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return {
        ".qweight": words(codes.T, order),
        ".qzeros": words(zeros.T, order),
        ".scales": scales.T,
    }


def act_order(w, name):
    """An expert's gate and up see one input, and so share an order. No two experts do."""
    generator = torch.Generator().manual_seed(int(name.split(".")[-2]))
    index = torch.randperm(w.shape[1], generator=generator) // GROUP
    codes, zeros, scales = integers(w, index)
    tensors = {".qweight": words(codes).T, ".qzeros": words(zeros.T - 1), ".scales": scales.T}
    return tensors | {".g_idx": index.int()}


def compressed(w, _):
    codes, zeros, scales = integers(w, torch.arange(w.shape[1]) // GROUP)
    tensors = {".weight_packed": words(codes), ".weight_zero_point": words(zeros.T).T}
    return tensors | {".weight_scale": scales, ".weight_shape": torch.tensor(w.shape)}


def fp8(w, _):
    codes = (50 * torch.randn(w.shape)).to(torch.float8_e4m3fn)
    scales = (1 + torch.rand(*w.shape[:-2], w.shape[-2] // GROUP, w.shape[-1] // GROUP)) / 1000
    w.copy_(codes.float() * scales.repeat_interleave(GROUP, -1).repeat_interleave(GROUP, -2))
    suffix = ".weight" if w.ndim == 2 else ""
    return {suffix: codes, f"{suffix}_scale_inv": scales}


def mxfp4(stack, _):
    w = as_matrices(stack, "gpt_oss")
    codes = torch.randint(16, (*w.shape[:2], w.shape[2] // 32, 32))
    exponents = torch.randint(120, 123, codes.shape[:3])
    w.copy_((E2M1[codes] * 2.0 ** (exponents[..., None] - 127)).flatten(2))
    return {
        "_blocks": (codes[..., ::2] | codes[..., 1::2] << 4).byte(),
        "_scales": exponents.byte(),
    }


INT4 = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": GROUP}
SETTINGS = {
    awq: {
        "quant_method": "awq",
        "bits": 4,
        "group_size": GROUP,
        "version": "gemm",
        "zero_point": True,
    },
    act_order: {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": GROUP,
        "sym": False,
        "desc_act": True,
    },
    compressed: {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["re:.*experts.*"], "weights": INT4}},
    },
    fp8: {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]},
    mxfp4: {"quant_method": "mxfp4"},
}


@pytest.mark.parametrize(
    ("name", "encode", "stacked"),
    [
        ("MixtralForCausalLM", awq, False),
        ("Qwen2MoeForCausalLM", act_order, False),
        ("Llama4ForCausalLM", compressed, False),
        ("DeepseekV3ForCausalLM", fp8, False),
        ("Qwen3MoeForCausalLM", fp8, True),
        ("GptOssForCausalLM", fp8, True),  # as [E, K, N]
        ("GptOssForCausalLM", mxfp4, True),
    ],
)
def test_experts_run_as_they_are_stored(name, encode, stacked, device, tmp_path):
    source = tiny(name, intermediate_size=64)  # so that the down stack is square
    source.save_pretrained(tmp_path / "float", save_original_format=not stacked)
    tensors, config = read(tmp_path / "float")
    stored = dict(tensors) if stacked else one_by_one(tensors, config["model_type"])
    for key in [key for key in stored if ".experts." in key and not key.endswith("bias")]:
        layer = key.removesuffix(".weight")
        stored |= {layer + part: t for part, t in encode(stored.pop(key), layer).items()}
    folder = write(tmp_path / "stored", stored, config | {"quantization_config": SETTINGS[encode]})
    expected = output_of(type(source).from_pretrained(write(tmp_path / "twin", tensors, config)))

    assert main(["convert", str(folder), str(tmp_path / "ours")]) == 0
    for each in folder, tmp_path / "ours":
        model, report = mgt.from_pretrained(each, device=device, output_loading_info=True)
        assert not stacks_of(model)
        assert not report["unexpected_keys"]
        logits = model(torch.arange(3, 11, device=device)[None]).logits
        assert_close(logits, expected, rounding_steps=4)
