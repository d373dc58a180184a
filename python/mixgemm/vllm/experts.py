"""Runs one of vLLM's layers of experts on mixgemm. vLLM still routes, and reduces across ranks."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from mixgemm import packed
from mixgemm.gpu.preparation import load_kernels
from mixgemm.vllm import internals
from mixgemm.vllm.formats import Format, Shape, Unsupported, even_then_odd
from mixgemm.vllm.method import Converted, PackedMethod
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight

# vLLM's prefixes for the merged gate and up projections, and for the down projection.
_GATE_UP, _DOWN = "w13_", "w2_"
_BIASES = _GATE_UP_BIAS, _DOWN_BIAS = "w13_bias", "w2_bias"
# Our names for vLLM's gates.
_GATES = {"silu": "silu", "gelu": "gelu", "gelu_tanh": "gelu_tanh", "swigluoai": "swiglu_oai"}


class MixgemmMoEMethod(PackedMethod, internals.experts_method_base()):  # type: ignore[misc]
    def __init__(self, format: Format, layer: Any) -> None:
        PackedMethod.__init__(self, format)
        internals.experts_method_base().__init__(self, layer.moe_config)
        if obstacle := internals.experts_obstacle(layer):
            raise Unsupported(obstacle)
        if format.input_scale:  # `moe` cannot round the gate's result with a given scale.
            raise Unsupported("experts with static activation scales are not supported")
        if internals.has_padded_experts(layer) and not format.pads_with_zeros:
            raise Unsupported("padded experts are not supported in this format")
        if (gate := layer.activation.value) not in _GATES:
            raise Unsupported(f"experts with the activation {gate} are not supported")
        self.activation, self.is_interleaved = _GATES[gate], gate == "swigluoai"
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
            gate_up_bias=getattr(layer, _GATE_UP_BIAS, None),
            down_bias=getattr(layer, _DOWN_BIAS, None),
            quantize_input=self.format.quantize_input,
            batch_invariant=self.batch_invariant,
        )

    def _weight_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.startswith((_GATE_UP, _DOWN))]

    def _convert(self, layer: Any, tensors: Mapping[str, Tensor]) -> Converted:
        hidden, inner = layer.hidden_size, layer.intermediate_size_per_partition
        gate_up = self._stack(tensors, _GATE_UP, Shape([inner, inner], hidden, self.is_interleaved))
        down = self._stack(tensors, _DOWN, Shape([hidden], inner))
        options = self.format.quantize_input, self.batch_invariant
        load_kernels([(gate_up, down, layer.top_k)], layer.params_dtype, *options)
        stacks = {_GATE_UP + self.format.codes: gate_up, _DOWN + self.format.codes: down}
        return Converted(stacks, self._biases(layer, tensors))

    def _stack(self, tensors: Mapping[str, Tensor], prefix: str, shape: Shape) -> QuantizedExperts:
        parts = {n.removeprefix(prefix): t.data for n, t in tensors.items() if n.startswith(prefix)}
        parts.pop("bias", None)
        if self.is_transposed:
            parts = {name: part.mT if part.ndim == 3 else part for name, part in parts.items()}

        def expert(index: int) -> QuantizedWeight:
            return self.format.weight({name: part[index] for name, part in parts.items()}, shape)

        count = len(parts[self.format.codes])
        return QuantizedExperts.stack(map(expert, range(count)), count=count)

    def _biases(self, layer: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        biases = {name: tensors[name].data for name in _BIASES if name in tensors}
        # GPTQ's method creates biases of zero whether or not the model has any.
        if not layer.moe_config.has_bias and not any(bias.any() for bias in biases.values()):
            return {}
        if self.is_interleaved and _GATE_UP_BIAS in biases:
            biases[_GATE_UP_BIAS] = even_then_odd(biases[_GATE_UP_BIAS], 1)
        if layer.moe_config.tp_rank:  # The ranks' results are summed, so only the first adds it.
            biases.pop(_DOWN_BIAS, None)
        return biases
