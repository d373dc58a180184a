"""The decoder's operations as one Triton kernel each, or two for a new token's attention."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from mixgemm.torch.decoding import triton_kernels as kernels
from mixgemm.torch.decoding.operations import Cache, Operations

CHUNK_SIZE = 64  # cached tokens a program: they wait in registers for the new token's query
CHUNKS_MERGED_AT_ONCE = 16
MMA_ROWS = 16
GATE_SPAN = 1024  # 16 bytes a thread


class TritonOperations(Operations):
    """For contiguous 16-bit tensors, and heads whose size is a power of two from 16 up."""

    def __init__(self, *, overlap: bool) -> None:
        """`overlap` needs compute capability 9.0."""
        self._launch = {"overlap": overlap, "launch_pdl": overlap}

    def add_norm(self, x: Tensor, residual: Tensor | None, norm: Any) -> Tensor:
        out, width = torch.empty_like(x), x.shape[-1]
        span = next_power_of_2(width)
        kernels.add_norm[x.numel() // width,](
            x, residual, norm.weight, out, norm.variance_epsilon, width, span, **self._launch
        )
        return out

    def gated_silu(self, gate_up: Tensor) -> Tensor:
        width = gate_up.shape[-1] // 2
        out = gate_up.new_empty(*gate_up.shape[:-1], width)
        grid = out.numel() // width, cdiv(width, GATE_SPAN)
        kernels.gated_silu[grid](gate_up, out, width, GATE_SPAN, **self._launch)
        return out

    def rotate_prompt(self, qkv: Tensor, cache: Cache) -> Tensor:
        batch, key_heads, capacity, head_size = cache.keys.shape
        length, group = qkv.shape[1], _queries_per_key(qkv, cache)
        queries = qkv.new_empty(batch, length, key_heads * group, head_size)
        tensors = qkv, cache.keys, cache.values, cache.cosines, cache.sines, queries
        kernels.rotate_prompt[length, key_heads, batch](
            *tensors, capacity, group, next_power_of_2(group), head_size, **self._launch
        )
        return queries.transpose(1, 2)

    def attend_token(self, qkv: Tensor, cache: Cache) -> Tensor:
        batch, key_heads, capacity, head_size = cache.keys.shape
        group, chunks = _queries_per_key(qkv, cache), 1 + cdiv(capacity, CHUNK_SIZE)
        heads = batch * key_heads * group
        partials = qkv.new_empty(heads, chunks, head_size, dtype=torch.float32)
        log_weights = qkv.new_empty(heads, chunks, dtype=torch.float32)
        out = qkv.new_empty(batch, 1, key_heads * group * head_size)
        sizes = {"head_size": head_size, "chunk_size": CHUNK_SIZE, **self._launch}

        group_span, scale = max(next_power_of_2(group), MMA_ROWS), head_size**-0.5
        kernels.attend_chunk[chunks, key_heads, batch](
            qkv, *cache, partials, log_weights, capacity, scale, group, group_span, **sizes
        )
        kernels.merge_chunks[heads,](
            partials, log_weights, cache.position, out, chunks, span=CHUNKS_MERGED_AT_ONCE, **sizes
        )
        return out


def _queries_per_key(qkv: Tensor, cache: Cache) -> int:
    _, key_heads, _, head_size = cache.keys.shape
    return qkv.shape[-1] // (key_heads * head_size) - 2
