"""Importing this registers `torch.ops.mixgemm`. It needs PyTorch, but not transformers."""

from mixgemm.torch_ops.moe_op import moe
from mixgemm.torch_ops.op import linear

__all__ = ["linear", "moe"]
