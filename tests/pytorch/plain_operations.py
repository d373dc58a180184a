"""What the Triton operations compute, in plain PyTorch, so that fusions run on the CPU too."""

import torch
from torch.nn import functional

from mixgemm.torch_ops.epilogue import ACTIVATIONS


def norm(x, gains, offset, epsilon, dtype):
    return functional.rms_norm(x.float(), gains.shape, gains.float() + offset, epsilon).to(dtype)


def add_norm(x, residual, gains, offset, epsilon, dtype):
    total = (x + residual).contiguous()
    return total, norm(total, gains, offset, epsilon, dtype)


def gate(gates, ups, activation):
    return (ACTIVATIONS[activation].forward(gates.float()) * ups).to(ups.dtype)


def can_attend(dtype, head_size):
    return True


def attend(query, key, value, keys, values, position, mask, scale, **head_options):
    batch, _, _, size = keys.shape
    query, key, value = (new.reshape(batch, -1, 1, size) for new in (query, key, value))
    gains = head_options.pop("gains", (None, None))
    query, key = (
        _prepare(heads, own_gains, **head_options).to(keys.dtype)
        for heads, own_gains in zip((query, key), gains, strict=True)
    )
    keys.index_copy_(2, position, key)
    values.index_copy_(2, position, value)
    seen = slice(int(position) + 1)
    operands = query.float(), keys[:, :, seen].float(), values[:, :, seen].float(), mask[..., seen]
    result = functional.scaled_dot_product_attention(*operands, scale=scale, enable_gqa=True)
    return result.transpose(1, 2).to(keys.dtype).contiguous()


def _prepare(heads, gains, cosines=None, sines=None, offset=0.0, epsilon=None):
    heads = heads.float() if gains is None else norm(heads, gains, offset, epsilon, torch.float32)
    if cosines is None:
        return heads
    first, second = heads.chunk(2, -1)
    return heads * cosines + torch.cat([-second, first], -1) * sines
