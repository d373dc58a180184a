"""Runs one of vLLM's layers of experts on mixgemm. vLLM still routes, and reduces across ranks."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from mixgemm import packed
from mixgemm.gpu.preparation import load_kernels
from mixgemm.vllm import internals
from mixgemm.vllm.formats import Format, Shape, Unsupported
from mixgemm.vllm.method import PackedMethod
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight

# vLLM's prefixes for the merged gate and up projections, and for the down projection.
_GATE_UP, _DOWN = "w13_", "w2_"


class MixgemmMoEMethod(PackedMethod, internals.experts_method_base()):  # type: ignore[misc]
    def __init__(self, format: Format, layer: Any) -> None:
        PackedMethod.__init__(self, format)
        internals.experts_method_base().__init__(self, layer.moe_config)
        if obstacle := internals.experts_obstacle(layer):
            raise Unsupported(obstacle)
        self.activation = layer.activation.value
        if self.activation not in ("silu", "gelu", "gelu_tanh"):
            raise Unsupported(f"experts with the activation {self.activation} are not supported")
        # In 0.30, compressed-tensors' experts are loaded transposed for some kernels.
        self.is_transposed = getattr(layer.quant_method, "is_transposed", False)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **_: Any
    ) -> Tensor:
        """vLLM runs any shared experts itself, since this method has no modular kernel."""
        gate_up, down = ((getattr(layer, name), layout) for name, layout in self.layouts.items())
        if layer.expert_map is not None:  # It gives -1 for another rank's experts.
            topk_ids = layer.expert_map[topk_ids]
        return packed.moe(
            x,
            gate_up,
            down,
            topk_ids,
            topk_weights,
            activation=self.activation,
            quantize_input=self.format.quantize_input,
            batch_invariant=self.batch_invariant,
        )

    def _weight_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith((_GATE_UP, _DOWN))]

    def _pack(self, layer: Any, tensors: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, str]]:
        hidden, inner = layer.hidden_size, layer.intermediate_size_per_partition
        shapes = {_GATE_UP: Shape([inner, inner], hidden), _DOWN: Shape([hidden], inner)}
        stacks = {
            prefix + self.format.codes: self._stack(tensors, prefix, shape)
            for prefix, shape in shapes.items()
        }
        gate_up, down = stacks.values()
        options = self.format.quantize_input, self.batch_invariant
        load_kernels([(gate_up, down, layer.top_k)], layer.params_dtype, *options)
        return {name: packed.pack(stack) for name, stack in stacks.items()}

    def _stack(self, tensors: Mapping[str, Tensor], prefix: str, shape: Shape) -> QuantizedExperts:
        parts = {n.removeprefix(prefix): t.data for n, t in tensors.items() if n.startswith(prefix)}
        # GPTQ's method creates biases of zero whether or not the model has any.
        if (bias := parts.pop("bias", None)) is not None and bias.any():
            raise Unsupported("experts with biases are not supported")
        if self.is_transposed:
            parts = {name: part.mT if part.ndim == 3 else part for name, part in parts.items()}

        def expert(index: int) -> QuantizedWeight:
            return self.format.weight({name: part[index] for name, part in parts.items()}, shape)

        count = len(parts[self.format.codes])
        return QuantizedExperts.stack(map(expert, range(count)), count=count)
