"""A pass for PyTorch's compiler that gives the RMSNorm beside a product to our own kernel.

The compiler's kernel would end the chain of PDL, in which each product requests its weights while
the kernels before it are still running.
"""

from operator import getitem

import torch
from torch.fx import Graph, Node

from mixgemm.torch_ops.rms_norm import add_rms_norm, has_kernel
from mixgemm.vllm import internals

_VIEWS = (getitem, torch.ops.aten.reshape.default, torch.ops.aten.view.default)


def replace_norms(graph: Graph) -> None:
    for norm, (x, residual, gains, epsilon) in internals.residual_norms(graph):
        source = _source(x)
        readers = [reader for result in norm.users for reader in result.users]
        if (
            any(node.target == torch.ops.mixgemm.linear.default for node in (source, *readers))
            # The compiler would have fused its own arithmetic into its own norm.
            and getattr(source.target, "namespace", None) not in ("aten", "prims")
            # The kernel reads the gains before it waits, so they must be a parameter.
            and gains.op == "placeholder"
            and has_kernel(*(node.meta["val"] for node in (x, residual, gains)))
        ):
            norm.target, norm.args = add_rms_norm, (x, residual, gains, epsilon)


def _source(node: Node) -> Node:
    return _source(node.all_input_nodes[0]) if node.target in _VIEWS else node
