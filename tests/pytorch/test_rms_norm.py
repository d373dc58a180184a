"""The residual sum and RMSNorm that the vLLM plug-in puts between products."""

import pytest
import torch

from mixgemm.torch_ops.rms_norm import add_rms_norm

EPSILON = 1e-5


def assert_matches_float64(x, residual, gains):
    normed, total = add_rms_norm(x, residual, gains, EPSILON)
    exact = x.double() + residual.double()
    expected = torch.nn.functional.rms_norm(exact, gains.shape, gains.double(), EPSILON)
    assert torch.equal(total, exact.to(x.dtype))
    assert normed.dtype == x.dtype
    torch.testing.assert_close(normed.double(), expected, rtol=torch.finfo(x.dtype).eps, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [8, 100, 576, 4096, 16384, 16392])
@pytest.mark.parametrize("rows", [0, 1, 70])
def test_it_rounds_once(device, dtype, width, rows):
    x, residual = torch.randn(2, rows, width).to(device, dtype)
    assert_matches_float64(x, residual, torch.randn(width).to(device, dtype))


def test_rows_may_lie_anywhere(device):
    values = torch.randn(3, 520, device=device).half()
    unaligned, strided = values.flatten()[1 : 1 + 3 * 512].view(3, 512), values[:, :512]
    for x in unaligned, strided:
        assert_matches_float64(x, torch.randn_like(x), values[0, :512])


def test_a_row_of_zeros_stays_so(device):
    zeros = torch.zeros(2, 64, device=device, dtype=torch.bfloat16)
    assert_matches_float64(zeros, zeros, torch.ones_like(zeros[0]))
