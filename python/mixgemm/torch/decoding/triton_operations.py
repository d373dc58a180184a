"""What `fusions` puts into a step: one Triton kernel each, or two for attention."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from mixgemm.torch.decoding import attention_kernels, row_kernels

CHUNK_ELEMENTS = 64 * 128  # Of a program's cached keys, which wait in registers for the query.
CHUNKS_MERGED_AT_ONCE = 16
MMA_ROWS = 16
GATE_SPAN = 1024  # 16 bytes per thread.


def norm(x: Tensor, gains: Tensor, offset: float, epsilon: float, dtype: torch.dtype) -> Tensor:
    return add_norm(x, None, gains, offset, epsilon, dtype)[1]


def add_norm(
    x: Tensor,
    residual: Tensor | None,
    gains: Tensor,
    offset: float,
    epsilon: float,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor]:
    """`x + residual`, and its RMSNorm in `dtype`."""
    width, span = len(gains), next_power_of_2(len(gains))
    out, total = x.new_empty(x.shape, dtype=dtype), None
    if residual is not None:
        residual, total = residual.contiguous(), x.new_empty(x.shape)
    row_kernels.add_norm[x.numel() // width,](
        *_rows(x, width),
        *(residual, gains, total, out, float(offset), float(epsilon), width, span),
        num_warps=4 if span < 4096 else 8,
        **_launch_options(x),
    )
    return total, out


def gate(gates: Tensor, ups: Tensor, activation: str) -> Tensor:
    width, out = gates.shape[-1], gates.new_empty(gates.shape)
    row_kernels.gate[out.numel() // width, cdiv(width, GATE_SPAN)](
        *_rows(gates, width),
        *_rows(ups, width),
        *(out, activation == "gelu_tanh", width, GATE_SPAN),
        **_launch_options(out),
    )
    return out


def can_attend(dtype: torch.dtype, head_size: int) -> bool:
    return dtype in (torch.float16, torch.bfloat16) and 16 <= head_size <= 256


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    position: Tensor,
    mask: Tensor,
    scale: float,
    cosines: Any = None,
    sines: Any = None,
    gains: tuple[Tensor | None, Tensor | None] = (None, None),
    offset: float = 0.0,
    epsilon: float | None = None,
) -> Tensor:
    """Normalizes and rotates one token's heads, caches them at `position`, and attends up to it."""
    batch, key_heads, capacity, size = keys.shape
    heads, span = query.numel() // (batch * size), next_power_of_2(size)
    group, chunk_size = heads // key_heads, min(64, CHUNK_ELEMENTS // span)
    chunks = 1 + cdiv(capacity, chunk_size)
    partials = keys.new_empty(batch * heads, chunks, size, dtype=torch.float32)
    log_weights = keys.new_empty(batch * heads, chunks, dtype=torch.float32)
    out = keys.new_empty(batch, 1, heads, size)
    table_stride = 0 if cosines is None or len(cosines) == 1 else size
    sizes = {"size": size, "span": span, "chunk_size": chunk_size, **_launch_options(keys)}

    attention_kernels.attend_chunk[chunks, key_heads, batch](
        *(part for new in (query, key, value) for part in _rows(new, new.numel() // batch)),
        *(keys, values, capacity, position, mask, mask.stride(0) if len(mask) > 1 else 0, scale),
        *(cosines, sines, table_stride, *gains, float(offset), epsilon),
        *(partials, log_weights, group, max(next_power_of_2(group), MMA_ROWS)),
        **sizes,
    )
    attention_kernels.merge_chunks[batch * heads,](
        partials, log_weights, position, out, chunks, at_once=CHUNKS_MERGED_AT_ONCE, **sizes
    )
    return out


def _rows(tensor: Tensor, width: int) -> tuple[Tensor, int]:
    """A matrix of dense rows, which is a view if possible, and the distance between them."""
    rows = tensor.reshape(-1, width)
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return rows, rows.stride(0)


def _launch_options(tensor: Tensor) -> dict[str, bool]:
    pdl = tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) >= (9, 0)
    return {"pdl": pdl, "launch_pdl": pdl}
