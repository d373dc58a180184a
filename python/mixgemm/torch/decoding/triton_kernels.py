"""The kernels that run between a decoder's matrix products.

A decode step is some two hundred kernels of a few microseconds each, so launch and memory latency
outweigh their work. With `overlap` (Hopper's programmatic dependent launch), each kernel lets its
successor start at once, and requests whatever earlier steps left in memory before it waits for
its predecessor. Nothing is written before that wait.
"""

# Triton reads annotations as its own types, so pointers and run-time scalars carry none.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def _start_successor(overlap: tl.constexpr):
    if overlap:
        gdc_launch_dependents()


@triton.jit
def _await_predecessor(overlap: tl.constexpr):
    if overlap:
        gdc_wait()


@triton.jit
def add_norm(
    x, residual, gains, out, epsilon, width: tl.constexpr, span: tl.constexpr, overlap: tl.constexpr
):
    """One row a program: adds the residual, if any, to `x` in place, and RMS-normalizes it."""
    _start_successor(overlap)
    columns = tl.arange(0, span)
    inside = columns < width
    gain = tl.load(gains + columns, inside)
    _await_predecessor(overlap)

    offsets = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + offsets, inside, 0.0)
    if residual is not None:
        row += tl.load(residual + offsets, inside, 0.0)
        tl.store(x + offsets, row, inside)
    row = row.to(tl.float32)
    tl.store(out + offsets, row * tl.rsqrt(tl.sum(row * row) / width + epsilon) * gain, inside)


@triton.jit
def gated_silu(gate_up, out, width: tl.constexpr, span: tl.constexpr, overlap: tl.constexpr):
    """For layers that have no gated epilogue of their own."""
    _start_successor(overlap)
    _await_predecessor(overlap)
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * span + tl.arange(0, span)
    inside = columns < width
    gate = tl.load(gate_up + 2 * row * width + columns, inside).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * width + columns, inside).to(tl.float32)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def _load_rotated(starts, present, cosines, sines, head_size: tl.constexpr):
    """The heads at `starts`, a pointer or a column of them, after the rotary embedding."""
    features = tl.arange(0, head_size)[None, :]
    own = tl.load(starts + features, present, 0.0)
    partner = tl.load(starts + (features + head_size // 2) % head_size, present, 0.0)
    sines = tl.where(features < head_size // 2, -sines, sines)
    return (own.to(tl.float32) * cosines + partner.to(tl.float32) * sines).to(own.dtype)


@triton.jit
def _cache_token(key_start, value_offset, key_slot, value_slot, cos, sin, head_size: tl.constexpr):
    """Copies one rotated key and its value into the cache, and returns them."""
    features = tl.arange(0, head_size)[None, :]
    key = _load_rotated(key_start, True, cos, sin, head_size)
    value = tl.load(key_start + value_offset + features)
    tl.store(key_slot + features, key)
    tl.store(value_slot + features, value)
    return key, value


@triton.jit
def _locate_heads(qkv, token, group: tl.constexpr, span: tl.constexpr, head_size: tl.constexpr):
    """For key head `program_id(1)`: its queries' starts and mask, their numbers among all tokens'
    queries, and its key's start."""
    key_head, key_heads = tl.program_id(1), tl.num_programs(1)
    row = qkv + token * key_heads * (group + 2) * head_size
    members = tl.arange(0, span)[:, None]
    return (
        row + (key_head * group + members) * head_size,
        members < group,
        (token * key_heads + key_head) * group + members,
        row + (key_heads * group + key_head) * head_size,
    )


@triton.jit
def rotate_prompt(
    qkv,
    keys,
    values,
    cosines,
    sines,
    queries,
    capacity,
    group: tl.constexpr,
    group_span: tl.constexpr,
    head_size: tl.constexpr,
    overlap: tl.constexpr,
):
    """One token and key head a program: caches its key and value, and rotates its queries."""
    _start_successor(overlap)
    _await_predecessor(overlap)
    position, key_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    key_heads, features = tl.num_programs(1), tl.arange(0, head_size)[None, :]
    token = sequence * tl.num_programs(0) + position
    starts, present, heads, key_start = _locate_heads(qkv, token, group, group_span, head_size)
    cos = tl.load(cosines + position * head_size + features)
    sin = tl.load(sines + position * head_size + features)

    query = _load_rotated(starts, present, cos, sin, head_size)
    tl.store(queries + heads * head_size + features, query, present)
    slot = ((sequence * key_heads + key_head) * capacity + position) * head_size
    _cache_token(key_start, key_heads * head_size, keys + slot, values + slot, cos, sin, head_size)


@triton.jit
def attend_chunk(
    qkv,
    keys,
    values,
    cosines,
    sines,
    positions,
    partials,
    log_weights,
    capacity,
    scale,
    group: tl.constexpr,
    group_span: tl.constexpr,
    head_size: tl.constexpr,
    chunk_size: tl.constexpr,
    overlap: tl.constexpr,
):
    """The new token's attention over one chunk of one key head's cache.

    A few key heads would leave most SMs idle, so each chunk gets a program. Chunk 0 is the new
    token alone, and caches it. The queries that share the key head form the rows of one MMA.
    """
    _start_successor(overlap)
    chunk, key_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    position = tl.load(positions)
    if chunk > tl.cdiv(position, chunk_size):
        return
    key_heads, features = tl.num_programs(1), tl.arange(0, head_size)[None, :]
    starts, present, heads, key_start = _locate_heads(qkv, sequence, group, group_span, head_size)
    entries = heads * tl.num_programs(0) + chunk
    first_slot = (sequence * key_heads + key_head) * capacity
    cos = tl.load(cosines + position * head_size + features)
    sin = tl.load(sines + position * head_size + features)

    if chunk == 0:
        _await_predecessor(overlap)
        query = _load_rotated(starts, present, cos, sin, head_size)
        slot, value_offset = (first_slot + position) * head_size, key_heads * head_size
        key, value = _cache_token(
            key_start, value_offset, keys + slot, values + slot, cos, sin, head_size
        )
        score = tl.sum(query.to(tl.float32) * key.to(tl.float32), 1, keep_dims=True) * scale
        tl.store(partials + entries * head_size + features, value, present)
        tl.store(log_weights + entries, score, present)
        return

    slots = (chunk - 1) * chunk_size + tl.arange(0, chunk_size)
    cached, filled = (first_slot + slots[:, None]) * head_size + features, slots < position
    old_keys = tl.load(keys + cached, filled[:, None], 0.0)
    old_values = tl.load(values + cached, filled[:, None], 0.0)
    _await_predecessor(overlap)
    query = _load_rotated(starts, present, cos, sin, head_size)
    scores = tl.where(filled[None, :], tl.dot(query, tl.trans(old_keys)) * scale, float("-inf"))
    peak = tl.max(scores, 1, keep_dims=True)
    weights = tl.exp(scores - peak)
    total = tl.sum(weights, 1, keep_dims=True)
    mean = tl.dot(weights.to(query.dtype), old_values) / total
    tl.store(partials + entries * head_size + features, mean, present)
    tl.store(log_weights + entries, peak + tl.log(total), present)


@triton.jit
def merge_chunks(
    partials,
    log_weights,
    positions,
    out,
    chunk_count,
    head_size: tl.constexpr,
    chunk_size: tl.constexpr,
    span: tl.constexpr,
    overlap: tl.constexpr,
):
    """One query head a program: the weighted mean of its chunks' results, `span` at a time."""
    _start_successor(overlap)
    head = tl.program_id(0).to(tl.int64)
    last_chunk = tl.cdiv(tl.load(positions), chunk_size)
    _await_predecessor(overlap)

    features = tl.arange(0, head_size)
    peak = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    sums = tl.zeros((head_size,), tl.float32)
    first = 0
    while first <= last_chunk:
        chunks = first + tl.arange(0, span)
        entries, used = head * chunk_count + chunks, chunks <= last_chunk
        logs = tl.load(log_weights + entries, used, float("-inf"))
        means = tl.load(partials + entries[:, None] * head_size + features, used[:, None], 0.0)
        new_peak = tl.maximum(peak, tl.max(logs))
        weights, decay = tl.exp(logs - new_peak), tl.exp(peak - new_peak)
        sums = sums * decay + tl.sum(means * weights[:, None], 0)
        total = total * decay + tl.sum(weights)
        peak = new_peak
        first += span
    tl.store(out + head * head_size + features, sums / total)
