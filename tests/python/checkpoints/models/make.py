"""Writes the sample models with each format's own tool. README.md lists the versions."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
TOKENS = torch.arange(12)[None]
KEPT = ("k_proj", "gate_proj", "down_proj")
SIZES = {"vocab_size": 16, "hidden_size": 64, "num_hidden_layers": 1, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}


def llama(**sizes):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES | {"intermediate_size": 160} | sizes)
    config.architectures = ["LlamaForCausalLM"]
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def write_expected(folder, weights, round_inputs=None, **sizes):
    """`weights` has the tool's float32 values of every quantized layer."""
    model = llama(**sizes).float()
    for name, values in weights.items():
        model.get_submodule(name).weight.data = values
    kept = {name: values.numpy() for name, values in weights.items() if name.endswith(KEPT)}
    np.savez_compressed(folder / "expected.npz", logits=model(TOKENS).logits.numpy(), **kept)
    if round_inputs:
        for name in weights:
            model.get_submodule(name).register_forward_pre_hook(lambda _, x: round_inputs(*x))
        np.save(folder / "logits_with_rounded_inputs.npy", model(TOKENS).logits.numpy())
    (folder / "generation_config.json").unlink(missing_ok=True)


def transformers_fp8(folder, sizes=None, **settings):
    """transformers asks for a GPU to quantize as it loads, so its operation is called directly."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    model, weights = llama(**sizes or {}), {}
    model.config.quantization_config = transformers.FineGrainedFP8Config(**settings)
    quantizer = SimpleNamespace(quantization_config=model.config.quantization_config)
    tensors = model.state_dict()
    for key in [key for key in tensors if key.endswith("proj.weight")]:
        tensors |= Fp8Quantize(quantizer).convert({key: tensors[key]})
        if (scales := tensors.get(f"{key}_scale_inv")) is not None:
            read = Fp8Dequantize(quantizer)._dequantize_one
            weights[key.removesuffix(".weight")] = read(tensors[key], scales, torch.float32)
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_expected(folder, weights, **sizes or {})


def calibrate(layer):
    """Scales from the weights' extremes, as llm-compressor's min-max observer sets them."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, weight = layer.quantization_scheme.weights, layer.weight.data
    (n, k), factor = weight.shape, None
    rows, columns = args.block_structure or (n if args.strategy == "tensor" else 1, args.group_size)
    columns = columns or k
    blocks = torch.nn.functional.pad(weight, (0, -k % columns, 0, -n % rows))
    blocks = blocks.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    if args.strategy == "tensor_group":
        factor = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, factor)
    layer.weight_scale.copy_(scales.reshape(layer.weight_scale.shape))
    layer.weight_zero_point.copy_(zeros.reshape(layer.weight_scale.shape))
    for name in ("input_scale", "input_global_scale"):
        if hasattr(layer, name):
            getattr(layer, name).fill_(0.5)


def compressed_tensors(folder, **targets):
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.compressors import mx_utils, nvfp4, pack_quantized
    from compressed_tensors.quantization.lifecycle import forward

    model = llama()
    config = quantization.QuantizationConfig(config_groups=targets, ignore=["lm_head"])
    for scheme in config.config_groups.values():
        if scheme.weights.group_size == 128:
            scheme.weights.group_size = 32
    quantization.apply_quantization_config(model, config)
    layers = {n: m for n, m in model.named_modules() if hasattr(m, "quantization_scheme")}
    shapes = {name: layer.weight.shape for name, layer in layers.items()}
    for layer in layers.values():
        calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)

    # The tool's decompressors round to bfloat16, so their steps are repeated here in float32.
    tensors, weights = load_file(folder / "model.safetensors"), {}
    for name, layer in layers.items():
        args, scales = layer.quantization_scheme.weights, tensors[f"{name}.weight_scale"]
        codes = tensors.get(f"{name}.weight_packed", tensors.get(f"{name}.weight"))
        if codes.dtype == torch.uint8:
            codes = nvfp4.helpers.unpack_fp4_from_uint8(codes, *shapes[name])
        elif codes.dtype == torch.int32:
            codes = pack_quantized.helpers.unpack_from_int32(codes, args.num_bits, shapes[name])
        if scales.dtype == torch.uint8:
            scales = mx_utils.decompress_mx_scale(scales)
        factor = tensors.get(f"{name}.weight_global_scale")
        weights[name] = quantization.dequantize(
            codes.float(), scales.float(), args=args, global_scale=factor, dtype=torch.float32
        )

    def round_inputs(x):
        return forward.forward_quantize(
            layer, x, "input", layer.quantization_scheme.input_activations
        )

    write_expected(folder, weights, round_inputs if folder.name == "ct_fp8_dynamic" else None)


def modelopt(folder, preset, attention=None, cache=None, sizes=None):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization import qtensor

    config = dict(getattr(mtq, preset))
    if attention:
        config["quant_cfg"] = config["quant_cfg"] + [
            rule | {"quantizer_name": "*self_attn" + rule["quantizer_name"]}
            for rule in getattr(mtq, attention)["quant_cfg"]
            if "cfg" in rule
        ]
    if cache:
        config["quant_cfg"] = config["quant_cfg"] + getattr(mtq, cache)["quant_cfg"]
    model = mtq.quantize(llama(**sizes or {}), config, lambda model: model(TOKENS))
    export_hf_checkpoint(model, export_dir=folder)

    tensors, weights = load_file(folder / "model.safetensors"), {}
    for name in [key[:-13] for key in tensors if key.endswith(".weight_scale")]:
        codes, scales = tensors[f"{name}.weight"], tensors[f"{name}.weight_scale"]
        kind, options = qtensor.FP8QTensor, {"scale": scales.reshape(-1, 1)}
        shape = torch.Size((len(codes), codes.shape[1] * (2 if codes.dtype == torch.uint8 else 1)))
        if (factor := tensors.get(f"{name}.weight_scale_2")) is not None:
            kind = qtensor.NVFP4QTensor
            options = {"scale": scales, "double_scale": factor, "block_sizes": {-1: 16}}
        elif codes.dtype == torch.uint8:
            kind, options["block_sizes"] = qtensor.MXFP4QTensor, {-1: 32}
        elif scales.dtype == torch.uint8:
            kind, options = qtensor.MXFP8QTensor, {"scale": scales}
        elif scales.ndim > 1:
            options = {"scale": scales, "block_sizes": {-1: 128, -2: 128}}
            options["scale"] = scales.reshape(-(-shape[0] // 128), -1)
        weights[name] = kind(shape, torch.float32, codes).dequantize(**options).reshape(shape)
    write_expected(folder, weights, **sizes or {})


ATTENTION = ["re:.*self_attn.*proj"]
WIDE = {"hidden_size": 128, "intermediate_size": 256}
SAMPLES = {
    "fp8_block": (transformers_fp8, {"sizes": WIDE}),
    "fp8_tensor": (transformers_fp8, {"weight_block_size": None}),
    "fp8_ue8m0": (transformers_fp8, {"weight_block_size": (1, 32), "scale_fmt": "ue8m0"}),
    **{
        f"ct_{preset.lower()}": (compressed_tensors, {preset: ["Linear"]})
        for preset in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "MXFP4A16", "MXFP8A16")
    },
    "ct_mixed": (
        compressed_tensors,
        {"FP8_DYNAMIC": ATTENTION, "NVFP4A16": ["re:.*(gate|up)_proj"], "W4A16": ["re:.*down"]},
    ),
    "ct_widths": (
        compressed_tensors,
        {"W2A16": ["re:.*k_proj"], "W3A16": ["re:.*gate_proj"], "W5A16": ["re:.*down_proj"]}
        | {"W6A16": ["re:.*q_proj"], "W7A16": ["re:.*up_proj"]},
    ),
    "modelopt_fp8": (modelopt, {"preset": "FP8_DEFAULT_CFG", "cache": "FP8_KV_CFG"}),
    "modelopt_fp8_channel": (modelopt, {"preset": "FP8_PER_CHANNEL_PER_TOKEN_CFG"}),
    "modelopt_fp8_block": (modelopt, {"preset": "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"}),
    "modelopt_nvfp4": (modelopt, {"preset": "NVFP4_DEFAULT_CFG"}),
    "modelopt_mxfp4": (modelopt, {"preset": "MXFP4_DEFAULT_CFG"}),
    "modelopt_mixed": (modelopt, {"preset": "NVFP4_DEFAULT_CFG", "attention": "FP8_DEFAULT_CFG"}),
}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for sample in sys.argv[1:] or SAMPLES:
        write, arguments = SAMPLES[sample]
        write(HERE / sample, **arguments)
