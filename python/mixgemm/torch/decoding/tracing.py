"""Records the ops that a real call runs, as an FX graph.

Unlike `make_fx`, this builds no fake tensors, so a whole model takes a fraction of a second.
"""

# mypy: allow-untyped-calls

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from mixgemm.torch.decoding.graphs import Attention, Value, base_of, is_mutating

aten = torch.ops.aten

_UNSET_MEMORY = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)
_INDEXING = (aten.index, aten.index_put, aten.index_put_)
# Options of transformers' attention that the mask covers, or that say nothing about one token.
_NEUTRAL_OPTIONS = ("is_causal", "position_ids", "scaling", "sliding_window", "use_cache")


class NotReplayableError(Exception):
    """Says why a call has to go to `model.generate`."""


class Trace(NamedTuple):
    """Each tensor from outside is a placeholder, with the tensor in `meta["tensor"]`."""

    graph: fx.Graph
    signature: list[Hashable]  # Equal for two calls that ran the same ops on the same memory.


def trace(function: Callable[[], Tensor], device: torch.device) -> Trace:
    recorder = _Recorder(device)
    with _marking_attention(recorder), recorder:
        result = function()
    recorder.graph.output(recorder.node_of(result))
    for node in recorder.graph.nodes:
        is_unset = getattr(node.target, "overloadpacket", None) in _UNSET_MEMORY
        if is_unset and 0 not in node.meta["value"].shape and not node.meta.get("mutated"):
            raise NotReplayableError("it launches a kernel that is not a PyTorch op")
    return Trace(recorder.graph, recorder.signature)


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.graph = device, fx.Graph()
        self.signature: list[Hashable] = []
        self._nodes = WeakTensorKeyDictionary()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op is aten.lift_fresh.default:  # `torch.tensor(...)`, which is a new tensor every time
            literal = self._placeholder(result.clone(), repr(result.tolist()))
            literal.meta["literal"] = True
            self._bind(result, self.graph.call_function(aten.clone.default, (literal,)))
            return result
        if _needs_the_host(op, args, result):
            raise NotReplayableError(f"its step reads a tensor on the host, in {op}")
        node = self.graph.call_function(op, *map_aggregate((args, kwargs), self.node_of))
        self.signature.append((op, str(node.args), str(node.kwargs)))
        if op.is_view:
            node.meta["base"] = base_of(node.args[0])
        if is_mutating(node):
            self._note_writes(node)
        self._bind(result, node)
        return result

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value not in self._nodes:
            if type(value) not in (Tensor, nn.Parameter):
                raise NotReplayableError(f"it holds a {type(value).__name__}")
            self._placeholder(value, (value.data_ptr(), value.shape, value.stride()))
        return self._nodes[value]

    def _placeholder(self, tensor: Tensor, identity: Hashable) -> fx.Node:
        with self.graph.inserting_before(None):  # At the start, where any rewrite can use it.
            node = self.graph.placeholder(f"tensor_{len(self.signature)}")
        node.meta["tensor"] = tensor
        self.signature.append(identity)
        self._bind(tensor, node)
        return node

    def _bind(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            if result.device != self.device and result.ndim:
                raise NotReplayableError(f"it uses {result.device} beside {self.device}")
            node.meta["value"] = Value.of(result)
            self._nodes[result] = node
        elif isinstance(result, list | tuple):
            for index, part in enumerate(result):
                item = self.graph.call_function(getitem, (node, index))
                if "base" in node.meta:
                    item.meta["base"] = node.meta["base"]
                self._bind(part, item)

    def _note_writes(self, node: Any) -> None:
        parameters = node.target._schema.arguments
        given = dict(zip((p.name for p in parameters), node.args, strict=False)) | node.kwargs
        for parameter in parameters:
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                written: list[fx.Node] = []
                fx.map_arg(given.get(parameter.name), written.append)
                for base in map(base_of, written):
                    if base.meta["value"].device != self.device:
                        raise NotReplayableError("its step keeps state on the host")
                    base.meta["mutated"] = True
                    node.meta.setdefault("base", base)


def _needs_the_host(op: Any, args: Any, result: Any) -> bool:
    if op.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return isinstance(result, int | float) or torch.Tag.dynamic_output_shape in op.tags


@contextmanager
def _marking_attention(recorder: _Recorder) -> Iterator[None]:
    """Marks each result of transformers' `sdpa`, whose ops differ by release and backend."""
    sdpa, thread = ALL_ATTENTION_FUNCTIONS["sdpa"], threading.current_thread()

    def attend(module: nn.Module, *operands: Any, **options: Any) -> Any:
        if threading.current_thread() is not thread:
            return sdpa(module, *operands, **options)
        start = next(iter(reversed(recorder.graph.nodes)))
        result = sdpa(module, *operands, **options)
        others = [value for name, value in options.items() if name not in _NEUTRAL_OPTIONS]
        if len(operands) == 4 and not any(isinstance(v, Tensor) or v for v in others):
            nodes = map(recorder.node_of, operands)
            marker = Attention(*nodes, scale=options.get("scaling"), start=start)  # type: ignore[misc]
            recorder.node_of(result[0]).meta["attention"] = marker
        return result

    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]
        if ALL_ATTENTION_FUNCTIONS["sdpa"] is not sdpa:  # The caller had overridden it too.
            ALL_ATTENTION_FUNCTIONS["sdpa"] = sdpa
