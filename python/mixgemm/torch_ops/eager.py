"""When a call may skip PyTorch's dispatcher, which costs several times what a launch does.

PyTorch has no public way to ask whether a mode or a transform is active.
"""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_PLAIN_TYPES = (Tensor, nn.Parameter)


def is_forward_mode() -> bool:
    """Whether `torch.func.jvp` or a `dual_level` is active."""
    return forward_ad._current_level >= 0


def is_eager_call(*operands: Tensor | None) -> bool:
    """Whether no compiler, tracer, transform or subclass needs to see an op."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or is_forward_mode()
    ):
        return False
    for operand in operands:
        if operand is not None and (type(operand) not in _PLAIN_TYPES or operand.is_meta):
            return False
    return True


def needs_gradients(*operands: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(o is not None and o.requires_grad for o in operands)


def is_plain_call(*operands: Tensor | None) -> bool:
    """Whether autograd too can be left out."""
    return is_eager_call(*operands) and not needs_gradients(*operands)
