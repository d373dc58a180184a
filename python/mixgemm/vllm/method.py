"""What our methods for linear layers and for experts share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from mixgemm import packed
from mixgemm.vllm import compile_key, internals
from mixgemm.vllm.formats import Format
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight


class Converted(NamedTuple):
    """A layer's new parameters, by name."""

    weights: Mapping[str, QuantizedWeight | QuantizedExperts]
    others: dict[str, Tensor]


class PackedMethod:
    """Packed buffers replace the checkpoint's tensors, under the names that the codes had.

    vLLM's LoRA layers look for those names to find the device.
    """

    def __init__(self, format: Format) -> None:
        self.format = format
        self.batch_invariant = internals.is_batch_invariant()
        self.layouts: dict[str, str] = {}
        self.other_names: list[str] = []

    def create_weights(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("vLLM's own method has created the weights")

    def process_weights_after_loading(self, layer: Any) -> None:
        """To reload weights, vLLM puts the checkpoint's tensors back and calls this again."""
        if any(getattr(layer, name).ndim == 1 for name in self.layouts):
            return
        tensors = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
        loaded = {name: tensors[name] for name in self._weight_names(tensors)}
        weights, others = self._convert(layer, loaded)
        pairs = {name: packed.pack(weight) for name, weight in weights.items()}
        layouts = {name: layout for name, (_, layout) in pairs.items()}
        if self.layouts and (self.layouts, self.other_names) != (layouts, list(others)):
            raise RuntimeError(
                "a new weight packs in another layout than the one that vLLM's graphs were made "
                "for; restart vLLM to load it"
            )
        self.layouts, self.other_names = layouts, list(others)
        compile_key.add(layouts, self.other_names, self.format.quantize_input)
        for name in loaded:
            delattr(layer, name)
        for name, tensor in ({n: buffer for n, (buffer, _) in pairs.items()} | others).items():
            layer.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
        # Some of vLLM's FP8 kernels have the layer before them quantize their input.
        layer.requires_unquantized_input = True

    def _weight_names(self, names: Iterable[str]) -> list[str]:
        """Those of the layer's parameters that `_convert` replaces."""
        raise NotImplementedError

    def _convert(self, layer: Any, tensors: Mapping[str, Tensor]) -> Converted:
        """Also loads the weights' kernels. This leaves the layer as it is."""
        raise NotImplementedError
