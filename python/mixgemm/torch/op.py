"""The released path of the op that `mixgemm.torch_ops` registers."""

from mixgemm.torch_ops import linear

__all__ = ["linear"]
