"""`torch.ops.mixgemm_internal.linear`: the public op without autograd, for inference graphs.

`custom_op`'s wrappers take longer than the launch itself. That shows wherever a compiled graph runs
outside a CUDA graph, as vLLM's does for a long prompt.
"""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from mixgemm.torch_ops import op
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight

_PUBLIC = torch.ops.mixgemm.linear.default


def _linear(x: Tensor, storage: Tensor, layout: str, *others: Any) -> Tensor:
    return op.multiply(QuantizedWeight(storage, parse_layout(layout)), x, storage, layout, *others)


_library = torch.library.Library("mixgemm_internal", "FRAGMENT")
_library.define(str(_PUBLIC._schema).removeprefix("mixgemm::"))
_library.impl("linear", _linear, "CompositeExplicitAutograd")
torch.library.register_fake("mixgemm_internal::linear", op.empty_result, lib=_library)


def drop_autograd(graph: Graph) -> None:
    """A pass for PyTorch's compiler, to come after any that look for the public op."""
    for product in graph.find_nodes(op="call_function", target=_PUBLIC):
        with graph.inserting_before(product):
            plain = graph.call_function(
                torch.ops.mixgemm_internal.linear.default, product.args, product.kwargs
            )
        product.replace_all_uses_with(plain, propagate_meta=True)
        graph.erase_node(product)
