"""The Triton kernels against plain PyTorch. With TRITON_INTERPRET=1 they run on the CPU."""

import os
from types import SimpleNamespace

import pytest
import torch
from tiny_models import assert_close

from mixgemm.torch.decoding.operations import Cache, Operations

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE, DTYPE = ("cpu", torch.float16) if INTERPRETED else ("cuda", torch.bfloat16)
pytestmark = [] if INTERPRETED else [pytest.mark.gpu]

BATCH, KEY_HEADS = 2, 2


@pytest.fixture
def fused():
    from mixgemm.torch.decoding.triton_operations import TritonOperations

    return TritonOperations(
        overlap=not INTERPRETED and torch.cuda.get_device_capability() >= (9, 0)
    )


def random(*shape):
    return torch.randn(shape).to(DEVICE, DTYPE)


def twin_caches(capacity, head_size, position):
    keys, values = random(2, BATCH, KEY_HEADS, capacity, head_size)
    angles = 6 * torch.rand(capacity, head_size // 2).repeat(1, 2).to(DEVICE)
    shared = angles.cos(), angles.sin(), torch.tensor([position], dtype=torch.int32).to(DEVICE)
    caches = [Cache(keys.clone(), values.clone(), *shared) for _ in range(2)]
    if not INTERPRETED:
        torch.cuda.synchronize()  # the kernels read these before they wait
    return caches


@pytest.mark.parametrize("with_residual", [False, True])
def test_add_norm(fused, with_residual):
    norm = SimpleNamespace(weight=random(576), variance_epsilon=0.1)
    x, residual = random(2, 3, 576), random(2, 3, 576) if with_residual else None
    total = x.clone()
    assert_close(fused.add_norm(x, residual, norm), Operations().add_norm(total, residual, norm))
    assert torch.equal(x, total)


def test_gated_silu(fused):
    gate_up = random(2, 3, 2 * 1100)
    assert_close(fused.gated_silu(gate_up), Operations().gated_silu(gate_up))


@pytest.mark.parametrize(("group", "head_size"), [(1, 16), (6, 128)])
@pytest.mark.parametrize(
    ("operation", "length", "position"),
    [
        ("attend_prompt", 5, 0),
        *(("attend_token", 1, position) for position in (0, 1, 64, 65, 1099)),
    ],
)
def test_attention(fused, operation, length, position, group, head_size):
    ours, theirs = twin_caches(1100, head_size, position)
    qkv = random(BATCH, length, KEY_HEADS * (group + 2) * head_size)
    expected = getattr(Operations(), operation)(qkv, theirs)
    assert_close(getattr(fused, operation)(qkv, ours), expected)
    assert_close(ours.keys, theirs.keys)
    assert torch.equal(ours.values, theirs.values)
