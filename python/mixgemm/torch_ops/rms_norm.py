"""`torch.ops.mixgemm_internal.add_rms_norm`: the step between two products of a transformer.

Only compiled inference graphs call it, so it is registered without `custom_op`'s costly wrappers.
"""

# mypy: allow-untyped-calls

import torch
from torch import Tensor

from mixgemm.arrays import dtype_name, native
from mixgemm.arrays.torch_arrays import TORCH

_library = torch.library.Library("mixgemm_internal", "FRAGMENT")
_library.define(
    "add_rms_norm(Tensor x, Tensor residual, Tensor gains, float epsilon) -> (Tensor, Tensor)"
)
add_rms_norm = torch.ops.mixgemm_internal.add_rms_norm.default


def _in_pytorch(
    x: Tensor, residual: Tensor, gains: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The RMSNorm of `x + residual`, and that sum."""
    total = x.float() + residual
    normed = total * (total.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gains
    return normed.to(x.dtype).contiguous(), total.to(x.dtype).contiguous()


def has_kernel(x: Tensor, residual: Tensor, gains: Tensor) -> bool:
    return (
        x.dtype == residual.dtype == gains.dtype
        and x.dtype in (torch.float16, torch.bfloat16)
        and x.shape == residual.shape
        and x.shape[-1:] == gains.shape
        and x.shape[-1] % 8 == 0
        and (not x.is_cuda or x.shape[-1] <= native().max_rms_norm_width)
        and all(map(Tensor.is_contiguous, (x, residual, gains)))
    )


def _on_gpu(x: Tensor, residual: Tensor, gains: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    inputs = x.data_ptr(), residual.data_ptr(), gains.data_ptr()
    if (inputs[0] | inputs[1] | inputs[2]) % 16 or not (
        x.numel() and has_kernel(x, residual, gains)
    ):
        return _in_pytorch(x, residual, gains, epsilon)
    normed, total = torch.empty_like(x), torch.empty_like(x)
    width, device = x.shape[-1], x.get_device()
    native().add_rms_norm(
        *(*inputs, normed.data_ptr(), total.data_ptr()),
        *(x.numel() // width, width, epsilon, dtype_name(x.dtype)),
        *(device, TORCH.stream_reader(device)()),
    )
    return normed, total


_library.impl("add_rms_norm", _in_pytorch, "CompositeExplicitAutograd")
_library.impl("add_rms_norm", _on_gpu, "CUDA")
