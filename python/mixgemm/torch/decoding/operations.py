"""What a decoder does between its matrix products, in plain PyTorch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mixgemm.torch_ops.epilogue import apply_epilogue


class Cache(NamedTuple):
    """One block's keys and values, with the tables and the position that all blocks share."""

    keys: Tensor  # [batch, key heads, capacity, head size]
    values: Tensor
    cosines: Tensor  # float32 [capacity, head size]
    sines: Tensor
    position: Tensor  # int32 [1]: the slot of the token being decoded


class Operations:
    """Runs anywhere, and defines what `TritonOperations` computes."""

    def add_norm(self, x: Tensor, residual: Tensor | None, norm: Any) -> Tensor:
        """Adds `residual` to `x` in place, and returns the sum after the RMSNorm module `norm`."""
        if residual is not None:
            x += residual
        return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)

    def gated_silu(self, gate_up: Tensor) -> Tensor:
        return apply_epilogue(gate_up, activation="silu", gated=True)

    def rotate_prompt(self, qkv: Tensor, cache: Cache) -> Tensor:
        """Caches the prompt's keys and values; returns its queries [batch, heads, length, size]."""
        return _rotate_and_store(qkv, cache, torch.arange(qkv.shape[1], device=qkv.device))

    def attend_prompt(self, qkv: Tensor, cache: Cache) -> Tensor:
        """Causal attention among the first tokens; `qkv` is [batch, length, features]."""
        queries, length = self.rotate_prompt(qkv, cache), qkv.shape[1]
        keys, values = cache.keys[:, :, :length], cache.values[:, :, :length]
        return _attend(queries, keys, values, is_causal=True)

    def attend_token(self, qkv: Tensor, cache: Cache) -> Tensor:
        """Caches one token a sequence at `cache.position`, and attends up to it."""
        queries = _rotate_and_store(qkv, cache, cache.position.long())
        slots = torch.arange(len(cache.cosines), device=qkv.device)
        return _attend(queries, cache.keys, cache.values, attn_mask=slots[None] <= cache.position)


def _rotate_and_store(qkv: Tensor, cache: Cache, positions: Tensor) -> Tensor:
    _, key_heads, _, head_size = cache.keys.shape
    heads: Tensor = qkv.unflatten(-1, (-1, head_size)).transpose(1, 2)
    queries_and_keys, values = heads[:, :-key_heads], heads[:, -key_heads:]
    first, second = queries_and_keys.chunk(2, -1)
    partners = torch.cat([-second, first], -1)
    rotated: Tensor = (
        queries_and_keys * cache.cosines[positions] + partners * cache.sines[positions]
    )
    rotated = rotated.to(qkv.dtype)
    cache.keys.index_copy_(2, positions, rotated[:, -key_heads:])
    cache.values.index_copy_(2, positions, values)
    return rotated[:, :-key_heads]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, **mask: Any) -> Tensor:
    heads = functional.scaled_dot_product_attention(queries, keys, values, enable_gqa=True, **mask)
    return heads.transpose(1, 2).flatten(2)
