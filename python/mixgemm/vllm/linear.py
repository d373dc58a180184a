"""Runs one of vLLM's linear layers on mixgemm."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from mixgemm import packed
from mixgemm.gpu.preparation import load_kernels
from mixgemm.vllm import internals
from mixgemm.vllm.formats import Format, Shape, Unsupported
from mixgemm.vllm.method import Converted, PackedMethod


class MixgemmLinearMethod(PackedMethod, internals.linear_method_base()):  # type: ignore[misc]
    def __init__(self, format: Format, layer: Any) -> None:
        super().__init__(format)
        if format.input_scale and internals.is_read_by_attention(layer):
            raise Unsupported("a static activation scale would distort latent attention's weights")
        self.quantizer = internals.static_fp8_quantizer() if format.input_scale else None

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.quantizer is not None:
            # Our quantizers have no static scale. Either 16-bit type holds vLLM's codes exactly.
            codes, _ = self.quantizer(x.reshape(-1, x.shape[-1]), layer.input_scale)
            x = codes.to(x.dtype).view(x.shape)
        return packed.linear(
            x,
            getattr(layer, self.format.codes),
            self.layouts[self.format.codes],
            bias,
            quantize_input=self.format.quantize_input,
            batch_invariant=self.batch_invariant,
        )

    def _weight_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name != "bias"]

    def _convert(self, layer: Any, tensors: Mapping[str, Tensor]) -> Converted:
        format = self.format
        k = getattr(layer, "input_size_per_partition", layer.input_size)  # unless it is replicated
        weight = format.weight(tensors, Shape(layer.output_partition_sizes, k))
        load_kernels([weight], layer.params_dtype, format.quantize_input, self.batch_invariant)
        others = {"input_scale": format.input_scale(tensors)} if format.input_scale else {}
        return Converted({format.codes: weight}, others)
