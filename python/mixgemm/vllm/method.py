"""What our methods for linear layers and for experts share."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from mixgemm.vllm import compile_key, internals
from mixgemm.vllm.formats import Format


class PackedMethod:
    """Packed buffers replace the checkpoint's tensors, under the names that the codes had.

    vLLM's LoRA layers look for those names to find the device.
    """

    def __init__(self, format: Format) -> None:
        self.format = format
        self.batch_invariant = internals.is_batch_invariant()
        self.layouts: dict[str, str] = {}

    def create_weights(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("vLLM's own method has created the weights")

    def process_weights_after_loading(self, layer: Any) -> None:
        """To reload weights, vLLM puts the checkpoint's tensors back and calls this again."""
        if any(getattr(layer, name).ndim == 1 for name in self.layouts):
            return
        tensors = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
        loaded = {name: tensors[name] for name in self._weight_names(tensors)}
        packed = self._pack(layer, loaded)
        layouts = {name: layout for name, (_, layout) in packed.items()}
        if self.layouts not in ({}, layouts):
            raise RuntimeError(
                "a new weight packs in another layout than the one that vLLM's graphs were made "
                "for; restart vLLM to load it"
            )
        self.layouts = layouts
        compile_key.add(layouts, self.format.quantize_input)
        for name in loaded:
            delattr(layer, name)
        for name, (buffer, _) in packed.items():
            layer.register_parameter(name, nn.Parameter(buffer, requires_grad=False))
        # Some of vLLM's FP8 kernels have the layer before them quantize their input.
        layer.requires_unquantized_input = True

    def _weight_names(self, names: Iterable[str]) -> list[str]:
        """Those of the layer's parameters that make up its weights."""
        raise NotImplementedError

    def _pack(self, layer: Any, tensors: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, str]]:
        """Each buffer and its layout, with their kernels loaded. This leaves the layer as it is."""
        raise NotImplementedError
