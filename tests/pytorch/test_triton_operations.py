"""The Triton kernels against plain PyTorch. With TRITON_INTERPRET=1 they run on the CPU."""

import os

import plain_operations as plain
import pytest
import torch
from tiny_models import assert_close

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE, DTYPE = ("cpu", torch.float16) if INTERPRETED else ("cuda", torch.bfloat16)
pytestmark = [] if INTERPRETED else [pytest.mark.gpu]

BATCH, KEY_HEADS = 2, 2


@pytest.fixture
def fused():
    from mixgemm.torch.decoding import triton_operations

    return triton_operations


def random(*shape):
    return torch.randn(shape).to(DEVICE, DTYPE)


@pytest.mark.parametrize(("width", "offset"), [(96, 0.0), (5000, 1.0)])
def test_norms(fused, width, offset):
    x, residual = random(3, 1, 2 * width)[..., :width], random(3, 1, width)
    settings = random(width), offset, 0.1
    assert_close(fused.norm(x, *settings, DTYPE), plain.norm(x, *settings, DTYPE))
    results = (each.add_norm(x, residual, *settings, torch.float32) for each in (fused, plain))
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected)


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_gate(fused, activation):
    gates, ups = (3 * random(3, 1, 2600)).chunk(2, -1)
    assert_close(fused.gate(gates, ups, activation), plain.gate(gates, ups, activation))


# The group of queries that share a key head, the head's size, and the new token's position.
@pytest.mark.parametrize(
    ("group", "size", "position", "rotated", "normalized"),
    [
        (1, 16, 0, True, False),
        (6, 128, 64, True, True),
        (20, 96, 130, True, False),
        (2, 256, 600, True, True),
        (2, 64, 1100, False, False),
        (3, 32, 5, False, True),
    ],
)
def test_attention(fused, group, size, position, rotated, normalized):
    widths = [count * KEY_HEADS * size for count in (group, 1, 1)]
    parts = random(BATCH, 1, sum(widths)).split(widths, -1)
    new = [part.unflatten(-1, (-1, size)).transpose(1, 2) for part in parts]
    cache = random(2, BATCH, KEY_HEADS, 1200, size)
    mask = (torch.arange(1200, device=DEVICE) <= position).repeat(BATCH, 1, 1, 1)
    mask[0, ..., : position * 3 // 4] = False  # Padding, or a sliding window.
    options = {}
    if rotated:
        angles = random(BATCH if normalized else 1, 1, 1, size)
        options |= {"cosines": angles.cos(), "sines": angles.sin()}
    if normalized:
        options |= {"gains": tuple(0.3 * random(2, size)), "offset": 1.0, "epsilon": 0.1}
    where = torch.tensor([position], device=DEVICE), mask, 0.7 * size**-0.5

    expected_cache = cache.clone()
    expected = plain.attend(*new, *expected_cache, *where, **options)
    assert_close(fused.attend(*new, *cache, *where, **options), expected)
    assert_close(cache, expected_cache)
