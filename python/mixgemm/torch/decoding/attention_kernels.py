"""Triton kernels for one new token's attention over a static cache. `row_kernels` explains PDL."""

# Triton reads annotations as its own types, so pointers and run-time scalars carry none.
# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs

import triton
import triton.language as tl

from mixgemm.torch.decoding.row_kernels import await_predecessor, start_successor


@triton.jit
def _head_factors(
    gains, offset, cosines, sines, table_start, size: tl.constexpr, span: tl.constexpr
):
    """What multiplies each feature of a head, and its partner in the other half: the norm's gains
    times the rotary embedding's cosines and sines. Either may be absent."""
    features = tl.arange(0, span)[None, :]
    inside = features < size
    own, partner = tl.full((1, span), 1.0, tl.float32), tl.zeros((1, span), tl.float32)
    if cosines is not None:
        own = tl.load(cosines + table_start + features, inside, 0.0).to(tl.float32)
        partner = tl.load(sines + table_start + features, inside, 0.0).to(tl.float32)
        partner = tl.where(features < size // 2, -partner, partner)
    if gains is not None:
        own *= tl.load(gains + features, inside, 0.0).to(tl.float32) + offset
        partner *= tl.load(gains + (features + size // 2) % size).to(tl.float32) + offset
    return own, partner


@triton.jit
def _load_heads(starts, present, own_factor, partner_factor, epsilon, size: tl.constexpr):
    """The heads at `starts`, a pointer or a column of them; normalized if there is an `epsilon`."""
    features = tl.arange(0, own_factor.shape[1])[None, :]
    present = present & (features < size)
    own = tl.load(starts + features, present, 0.0).to(tl.float32)
    partner = tl.load(starts + (features + size // 2) % size, present, 0.0).to(tl.float32)
    heads = own * own_factor + partner * partner_factor
    if epsilon is not None:
        heads *= tl.rsqrt(tl.sum(own * own, 1, keep_dims=True) / size + epsilon)
    return tl.where(present, heads, 0.0)


@triton.jit
def attend_chunk(
    query, query_stride, key, key_stride, value, value_stride,
    keys, values, capacity, positions, mask, mask_stride, scale,
    cosines, sines, table_stride, query_gains, key_gains, offset, epsilon,
    partials, log_weights,
    group: tl.constexpr, group_span: tl.constexpr, size: tl.constexpr, span: tl.constexpr,
    chunk_size: tl.constexpr, pdl: tl.constexpr,
):  # fmt: skip
    """The new token's attention over one chunk of one key head's cache.

    A few key heads would leave most SMs idle, so each chunk gets a program. Chunk 0 is the new
    token alone, and caches it. The queries that share the key head form the rows of one MMA.
    """
    start_successor(pdl)
    chunk, key_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    position = tl.load(positions).to(tl.int32)
    if chunk > tl.cdiv(position, chunk_size):
        return
    members, features = tl.arange(0, group_span)[:, None], tl.arange(0, span)[None, :]
    present, inside = members < group, features < size
    dtype: tl.constexpr = keys.dtype.element_ty
    starts = query + sequence * query_stride + (key_head * group + members) * size
    cache_head, row = sequence * tl.num_programs(1) + key_head, sequence * table_stride
    entries = (cache_head * group + members) * tl.num_programs(0) + chunk

    if chunk == 0:
        # Triton 3.6 fails to compile this line above the branch.
        own, partner = _head_factors(query_gains, offset, cosines, sines, row, size, span)
        key_own, key_partner = _head_factors(key_gains, offset, cosines, sines, row, size, span)
        await_predecessor(pdl)
        queries = _load_heads(starts, present, own, partner, epsilon, size).to(dtype)
        key_start = key + sequence * key_stride + key_head * size
        new_key = _load_heads(key_start, inside, key_own, key_partner, epsilon, size).to(dtype)
        new_value = tl.load(value + sequence * value_stride + key_head * size + features, inside)
        slot = (cache_head * capacity + position) * size + features
        tl.store(keys + slot, new_key, inside)
        tl.store(values + slot, new_value, inside)
        score = tl.sum(queries.to(tl.float32) * new_key.to(tl.float32), 1, keep_dims=True) * scale
        tl.store(partials + entries * size + features, new_value, present & inside)
        tl.store(log_weights + entries, score, present)
        return

    own, partner = _head_factors(query_gains, offset, cosines, sines, row, size, span)
    slots = (chunk - 1) * chunk_size + tl.arange(0, chunk_size)
    visible = tl.load(mask + sequence * mask_stride + slots, slots < position, 0) != 0
    cached = (cache_head * capacity + slots[:, None]) * size + features
    old_keys = tl.load(keys + cached, visible[:, None] & inside, 0.0)
    old_values = tl.load(values + cached, visible[:, None] & inside, 0.0)
    await_predecessor(pdl)
    queries = _load_heads(starts, present, own, partner, epsilon, size).to(dtype)
    # A finite floor gives a chunk that is all masked a mean of zero and no weight, but no NaN.
    scores = tl.where(visible[None, :], tl.dot(queries, tl.trans(old_keys)) * scale, -1e30)
    peak = tl.max(scores, 1, keep_dims=True)
    weights = tl.exp(scores - peak)
    total = tl.sum(weights, 1, keep_dims=True)
    mean = tl.dot(weights.to(dtype), old_values) / total
    tl.store(partials + entries * size + features, mean, present & inside)
    tl.store(log_weights + entries, peak + tl.log(total), present)


@triton.jit
def merge_chunks(
    partials, log_weights, positions, out, chunk_count,
    size: tl.constexpr, span: tl.constexpr, chunk_size: tl.constexpr, at_once: tl.constexpr,
    pdl: tl.constexpr,
):  # fmt: skip
    """One query head per program: the weighted mean of its chunks' results."""
    start_successor(pdl)
    head = tl.program_id(0).to(tl.int64)
    last_chunk = tl.cdiv(tl.load(positions).to(tl.int32), chunk_size)
    await_predecessor(pdl)

    features = tl.arange(0, span)
    inside = features < size
    peak = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    sums = tl.zeros((span,), tl.float32)
    first = 0
    while first <= last_chunk:
        chunks = first + tl.arange(0, at_once)
        entries, used = head * chunk_count + chunks, chunks <= last_chunk
        logs = tl.load(log_weights + entries, used, float("-inf"))
        means = tl.load(partials + entries[:, None] * size + features, used[:, None] & inside, 0.0)
        new_peak = tl.maximum(peak, tl.max(logs))
        weights, decay = tl.exp(logs - new_peak), tl.exp(peak - new_peak)
        sums = sums * decay + tl.sum(means * weights[:, None], 0)
        total = total * decay + tl.sum(weights)
        peak = new_peak
        first += at_once
    tl.store(out + head * size + features, sums / total, inside)
