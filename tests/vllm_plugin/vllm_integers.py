"""Random layers in each integer format, packed by vLLM's and compressed-tensors' own code."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import vllm_process  # noqa: F401
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.layers.quantization.utils import quant_utils

import mixgemm as mg

DTYPE = torch.bfloat16


class Format(NamedTuple):
    settings: dict
    sample: Callable  # (n, k) -> the checkpoint's tensors, and the float32 weight that they hold
    round_input: Callable = torch.Tensor.float

    def quant_config(self):
        return get_quantization_config(self.settings["quant_method"]).from_config({**self.settings})


def integers(n, k, bits, group_size, symmetric=True):
    """Unsigned codes, scales and zeros, and their values."""
    groups = k // group_size if group_size > 0 else 1
    codes = torch.randint(1 << bits, (n, k))
    scales = (torch.randn(n, groups) * 0.2 / (1 << bits)).to(DTYPE)
    zeros = torch.full((n, groups), 1 << (bits - 1))
    if not symmetric:
        zeros = torch.randint(1 << bits, (n, groups))
    values = (codes.view(n, groups, -1) - zeros[..., None]) * scales.float()[..., None]
    return codes, scales, zeros, values.view(n, k)


def gptq(bits, group_size):
    def sample(n, k):
        codes, scales, _, values = integers(n, k, bits, group_size)
        return {"qweight": quant_utils.pack_rows(codes.T, bits, k, n), "scales": scales.T}, values

    settings = {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": group_size,
        "sym": True,
        "desc_act": False,
    }
    return Format(settings | {"modules_in_block_to_quantize": ["_proj"]}, sample)


def awq(group_size):
    def sample(n, k):
        codes, scales, zeros, values = integers(n, k, 4, group_size, symmetric=False)
        qweight, qzeros = (quant_utils.awq_pack(t.T, 4, *t.T.shape) for t in (codes, zeros))
        return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, values

    return Format(
        {"quant_method": "awq", "bits": 4, "group_size": group_size, "zero_point": True}, sample
    )


def compressed_tensors(format, weights, inputs=None):
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "config_groups": {"all": scheme},
    }


def int_weights(bits, group_size, **changes):
    grouped = {"strategy": "group", "group_size": group_size}
    strategy = grouped if group_size > 0 else {"strategy": "channel"}
    return {"num_bits": bits, "type": "int", "symmetric": True} | strategy | changes


def int8_inputs(group_size=None, **changes):
    strategy = (
        {"strategy": "group", "group_size": group_size} if group_size else {"strategy": "token"}
    )
    return {"num_bits": 8, "type": "int", "symmetric": True, "dynamic": True} | strategy | changes


def input_rounding(inputs):
    def rounded(x):
        if inputs is None:
            return x.float()
        xq = mg.quantize_activations(x, block_size=inputs.get("group_size"))
        return (xq.codes.view(*xq.scales.shape, -1) * xq.scales[..., None]).view(x.shape)

    return rounded


def signed(codes, bits):
    return (codes - (1 << (bits - 1))).to(torch.int8)


def pack_quantized(bits, group_size, symmetric=True, inputs=None):
    def sample(n, k):
        codes, scales, zeros, values = integers(n, k, bits, group_size, symmetric)
        tensors = {
            "weight_packed": pack_to_int32(signed(codes, bits), bits),
            "weight_scale": scales,
        }
        if not symmetric:
            tensors["weight_zero_point"] = pack_to_int32(signed(zeros, bits), bits, packed_dim=0)
        return tensors, values

    weights = int_weights(bits, group_size, symmetric=symmetric)
    return Format(
        compressed_tensors("pack-quantized", weights, inputs), sample, input_rounding(inputs)
    )


def int_quantized(bits, group_size, inputs, **changes):
    def sample(n, k):
        codes, scales, _, values = integers(n, k, bits, group_size)
        if changes.get("strategy") == "tensor":
            scales, values = scales[0], signed(codes, bits) * scales[0].float()
        return {"weight": signed(codes, bits), "weight_scale": scales}, values

    weights = int_weights(bits, group_size, **changes)
    return Format(
        compressed_tensors("int-quantized", weights, inputs), sample, input_rounding(inputs)
    )


INTEGER_FORMATS = {
    "gptq-4-g128": gptq(4, 128),
    "gptq-4-channel": gptq(4, -1),
    "gptq-8-g32": gptq(8, 32),
    "awq-g128": awq(128),
    "awq-g64": awq(64),
    "w4a16-g128": pack_quantized(4, 128),
    "w4a16-g32-asymmetric": pack_quantized(4, 32, symmetric=False),
    "w4a16-channel-asymmetric": pack_quantized(4, -1, symmetric=False),
    "w8a16-channel": pack_quantized(8, -1),
    "w8a16-g128-asymmetric": pack_quantized(8, 128, symmetric=False),
    "w4a8-packed": pack_quantized(4, 128, inputs=int8_inputs()),
    "w4a8-packed-blocks": pack_quantized(4, 128, inputs=int8_inputs(128)),
    "w4a8": int_quantized(4, 128, int8_inputs()),
    "w4a8-channel": int_quantized(4, -1, int8_inputs()),
    "w8a8": int_quantized(8, -1, int8_inputs()),
    "w8a8-tensor": int_quantized(8, -1, int8_inputs(), strategy="tensor"),
    "w2a16-g128": pack_quantized(2, 128),
}
