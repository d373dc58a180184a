"""Runs one of vLLM's linear layers on mixgemm."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from mixgemm import packed
from mixgemm.gpu.preparation import load_kernels
from mixgemm.vllm import internals
from mixgemm.vllm.formats import Shape
from mixgemm.vllm.method import PackedMethod


class MixgemmLinearMethod(PackedMethod, internals.linear_method_base()):  # type: ignore[misc]
    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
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

    def _pack(self, layer: Any, tensors: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, str]]:
        k = getattr(layer, "input_size_per_partition", layer.input_size)  # unless it is replicated
        weight = self.format.weight(tensors, Shape(layer.output_partition_sizes, k))
        load_kernels([weight], layer.params_dtype, self.format.quantize_input, self.batch_invariant)
        return {self.format.codes: packed.pack(weight)}
