"""Random layers in each FP8 and FP4 format."""

import torch
import vllm_process  # noqa: F401
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from vllm_integers import Format, compressed_tensors, int8_inputs

# Small enough that the largest inputs saturate, which a dynamic scale would never let them do.
INPUT_SCALE = 0.0047


def float_weights(bits, strategy, **more):
    return {"num_bits": bits, "type": "float", "symmetric": True, "strategy": strategy} | more


def fp8(strategy, scale_name="weight_scale"):
    def sample(n, k):
        codes = (50 * torch.randn(n, k)).to(torch.float8_e4m3fn)
        rows, columns = {"tensor": (1, 1), "channel": (n, 1), "block": (n // 128, k // 128)}[
            strategy
        ]
        scales = (1 + torch.rand(rows, columns)) / 1000
        spread = scales.repeat_interleave(n // rows, 0).repeat_interleave(k // columns, 1)
        scales = scales[0] if strategy == "tensor" else scales
        return {"weight": codes, scale_name: scales}, codes.float() * spread

    blocks = {"block_structure": [128, 128]} if strategy == "block" else {}
    return Format(
        compressed_tensors("float-quantized", float_weights(8, strategy, **blocks)), sample
    )


def fp8_rounding(block_size):
    def rounded(x):
        blocks = x.float().view(*x.shape[:-1], -1, block_size or x.shape[-1])
        scales = blocks.abs().amax(-1, keepdim=True) / 448
        return ((blocks / scales).to(torch.float8_e4m3fn).float() * scales).view(x.shape)

    return rounded


def w8a8_fp8(strategy):
    """As compressed-tensors has it."""
    format, block_size = fp8(strategy), 128 if strategy == "block" else None
    inputs = int8_inputs(block_size, type="float")
    format.settings["config_groups"]["all"]["input_activations"] = inputs
    return format._replace(round_input=fp8_rounding(block_size))


def native_fp8(strategy, activation_scheme="dynamic"):
    """As DeepSeek and Qwen publish it."""
    settings = {"quant_method": "fp8", "activation_scheme": activation_scheme}
    if strategy == "tensor":
        return Format(settings, fp8(strategy).sample, fp8_rounding(None))
    settings["weight_block_size"] = [128, 128]
    return Format(settings, fp8(strategy, "weight_scale_inv").sample, fp8_rounding(128))


def fp4(group_size):
    """NVFP4's global scale differs from one sample to the next, as merged projections' may."""

    def sample(n, k):
        pairs = torch.randint(256, (n, k // 2), dtype=torch.uint8)
        values = unpack_fp4_from_uint8(pairs, n, k, torch.float32).view(n, -1, group_size)
        if group_size == 32:
            scales = torch.randint(119, 123, (n, k // 32), dtype=torch.uint8)
            more, factors = {}, 2 ** (scales.float() - 127)
        else:
            scales, divisor = (
                (9 * torch.rand(n, k // 16)).to(torch.float8_e4m3fn),
                200 + 200 * torch.rand(1),
            )
            more, factors = {"weight_global_scale": divisor}, scales.float() / divisor
        tensors = {"weight_packed": pairs, "weight_scale": scales} | more
        return tensors, (values * factors[..., None]).view(n, k)

    name, strategy = ("mxfp4", "group") if group_size == 32 else ("nvfp4", "tensor_group")
    weights = float_weights(4, strategy, group_size=group_size)
    return Format(compressed_tensors(f"{name}-pack-quantized", weights), sample)


def static(format):
    """The same weights, with one scale for all inputs."""

    def sample(n, k):
        tensors, values = format.sample(n, k)
        return tensors | {"input_scale": torch.tensor([INPUT_SCALE])}, values

    def rounded(x):
        codes = (x.float() * (1 / torch.tensor(INPUT_SCALE))).clamp(-448, 448)
        return codes.to(torch.float8_e4m3fn).float() * INPUT_SCALE

    return Format(format.settings, sample, rounded)


def static_w8a8_fp8(strategy):
    format = fp8(strategy)
    inputs = int8_inputs(type="float", dynamic=False, strategy="tensor")
    format.settings["config_groups"]["all"]["input_activations"] = inputs
    return static(format)


def modelopt(algorithm, format, change=lambda tensors: tensors):
    """`change` turns the tensors of `format` into those that ModelOpt would store."""

    def sample(n, k):
        tensors, values = format.sample(n, k)
        return change(tensors), values

    method = "modelopt_fp4" if "FP4" in algorithm else "modelopt"
    return Format({"quant_method": method, "quant_algo": algorithm}, sample, format.round_input)


def modelopt_fp8(algorithm, format, reshape):
    return modelopt(algorithm, format, lambda t: t | {"weight_scale": reshape(t["weight_scale"])})


def modelopt_nvfp4(algorithm, **more):
    def change(tensors):
        codes, factor = tensors.pop("weight_packed"), 1 / tensors.pop("weight_global_scale")[0]
        return tensors | {"weight": codes, "weight_scale_2": factor} | more

    return modelopt(algorithm, fp4(16), change)


def native_mxfp4():
    def sample(n, k):
        tensors, values = fp4(32).sample(n, k)
        return {"weight": tensors.pop("weight_packed")} | tensors, values

    return Format({"quant_method": "mxfp4"}, sample)


FLOAT_FORMATS = {
    "fp8-tensor": fp8("tensor"),
    "fp8-channel": fp8("channel"),
    "fp8-block": fp8("block"),
    "fp8-w8a8-channel": w8a8_fp8("channel"),
    "fp8-w8a8-block": w8a8_fp8("block"),
    "fp8-w8a8-static": static_w8a8_fp8("channel"),
    "fp8-native-tensor": native_fp8("tensor"),
    "fp8-native-block": native_fp8("block"),
    "fp8-native-static": static(native_fp8("tensor", activation_scheme="static")),
    "mxfp4": fp4(32),
    "nvfp4": fp4(16),
    "modelopt-fp8": modelopt_fp8("FP8", static(fp8("tensor")), torch.squeeze),
    "modelopt-fp8-channel": modelopt_fp8(
        "FP8_PER_CHANNEL_PER_TOKEN", w8a8_fp8("channel"), torch.flatten
    ),
    "modelopt-fp8-block": modelopt_fp8(
        "FP8_PB_WO", w8a8_fp8("block"), lambda scales: scales[:, None, :, None]
    ),
    "modelopt-nvfp4": modelopt_nvfp4("NVFP4", input_scale=torch.tensor(0.01)),
    "modelopt-nvfp4-a16": modelopt_nvfp4("W4A16_NVFP4"),
}
