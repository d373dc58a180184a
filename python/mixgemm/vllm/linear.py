"""Runs one of vLLM's linear layers on mixgemm."""

from typing import Any

from torch import Tensor, nn

from mixgemm import packed
from mixgemm.gpu.preparation import load_kernels
from mixgemm.vllm import compile_key, internals
from mixgemm.vllm.formats import Format, Shape


class MixgemmLinearMethod(internals.linear_method_base()):  # type: ignore[misc]
    """The packed buffer replaces the checkpoint's tensors, under the name that the codes had.

    vLLM's LoRA layers look for that name to find the device.
    """

    def __init__(self, format: Format) -> None:
        self.format = format
        self.batch_invariant = internals.is_batch_invariant()
        self.layout = ""

    def create_weights(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("vLLM's own method has created the weights")

    def process_weights_after_loading(self, layer: Any) -> None:
        """To reload weights, vLLM puts the checkpoint's tensors back and calls this again."""
        if self.layout and getattr(layer, self.format.codes).ndim == 1:
            return
        tensors = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
        tensors.pop("bias", None)
        k = getattr(layer, "input_size_per_partition", layer.input_size)  # unless it is replicated
        weight = self.format.weight(tensors, Shape(layer.output_partition_sizes, k))
        load_kernels([weight], layer.params_dtype, self.format.quantize_input, self.batch_invariant)
        buffer, layout = packed.pack(weight)
        if self.layout not in ("", layout):
            raise RuntimeError(
                f"the new weight of {layer.prefix} packs in another layout than the one that "
                "vLLM's graphs were made for; restart vLLM to load it"
            )
        self.layout = layout
        compile_key.add(layout, self.format.codes, self.format.quantize_input)
        for name in tensors:
            delattr(layer, name)
        layer.register_parameter(self.format.codes, nn.Parameter(buffer, requires_grad=False))

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return packed.linear(
            x,
            getattr(layer, self.format.codes),
            self.layout,
            bias,
            quantize_input=self.format.quantize_input,
            batch_invariant=self.batch_invariant,
        )


class MixgemmPlaceholderKernel:
    """Lets vLLM build a layer on the CPU, where it has no kernel of its own for most formats."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def is_supported(*args: Any) -> tuple[bool, None]:
        return True, None

    can_implement = is_supported

    @staticmethod
    def process_weights_after_loading(layer: Any) -> None:
        raise ValueError(f"neither vLLM nor mixgemm can run this layer: {layer.mixgemm_obstacle}")
