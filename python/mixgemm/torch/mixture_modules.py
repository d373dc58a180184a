"""What transformers' modules of experts become once their stacks are quantized.

Each keeps its own class as a base, and with it its hooks, its biases and its place in the model.
"""

from functools import cache, reduce
from operator import attrgetter
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mixgemm import packed
from mixgemm.torch.linear import autocast_input
from mixgemm.torch.state import State


class QuantMixture(nn.Module):
    STACKS: ClassVar[tuple[str, str]]  # The paths from here to gate_up and down.
    float_class: ClassVar[type[nn.Module]]
    gate_activation: str
    quantize_input: str | None
    batch_invariant = False

    def run_experts(self: Any, x: Tensor, ids: Tensor, weights: Tensor, **biases: Any) -> Tensor:
        gate_up, down = (reduce(getattr, path.split("."), self) for path in self.STACKS)
        return packed.moe(
            autocast_input(x),
            gate_up.operand,
            down.operand,
            ids,
            weights,
            activation=self.gate_activation,
            quantize_input=self.quantize_input,
            batch_invariant=self.batch_invariant,
            **biases,
        )

    def expand(self, dtype: torch.dtype | None = None) -> None:
        """Makes this the float module again, with the rounded values."""
        for path in self.STACKS:
            replace_attribute(self, path, nn.Parameter(attrgetter(path)(self).dequantize(dtype)))
        del self.gate_activation, self.quantize_input
        self.__class__ = self.float_class  # type: ignore[assignment]

    def _load_from_state_dict(self, state_dict: State, prefix: str, *others: Any) -> None:
        """Like a layer, this takes the state's format, which may be float."""
        self._refuse_adapters(state_dict, prefix)
        load = self.float_class._load_from_state_dict
        if all(prefix + path in state_dict for path in self.STACKS):
            self.expand()
        load(self, state_dict, prefix, *others)

    def _refuse_adapters(self, state_dict: State, prefix: str) -> None:
        """PEFT would drop the part of an adapter that was trained on the float stacks."""
        own = {key for key, _ in self.named_parameters(prefix.removesuffix("."))}
        for key in state_dict.keys() - own:
            if key.startswith(prefix) and ".lora_" in key:
                raise ValueError(
                    f"the adapter's {key!r} changes experts, which take none once quantized; "
                    'leave them float with skip=["lm_head", "experts"], or call model.dequantize()'
                )

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        """The class is made at run time, so a pickle names its bases."""
        return blank_mixture, type(self).__bases__, self.__getstate__()


class StandardExperts(QuantMixture):
    """The modules that implement transformers' interface for experts."""

    STACKS = "gate_up_proj", "down_proj"

    def forward(
        self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
    ) -> Any:
        biases = {}
        if self.has_bias:
            bias = self.gate_up_proj_bias
            if not self.is_concatenated:
                bias = bias.unflatten(1, (-1, 2)).mT.flatten(1)
            biases = {"gate_up_bias": bias, "down_bias": self.down_proj_bias}
        y = self.run_experts(hidden_states, top_k_index, top_k_weights, **biases)
        return y.to(hidden_states.dtype)


class Llama4Moe(QuantMixture):
    """Llama 4 weights an expert's input, so each choice is a token of its own."""

    STACKS = "experts.gate_up_proj", "experts.down_proj"

    def forward(self: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        x = hidden_states.reshape(-1, self.hidden_dim)
        scores, logits = self.router(x)
        ids = logits.topk(self.top_k, dim=1).indices
        weights = scores.gather(1, ids)[..., None]
        routed = self.run_experts(x[:, None] * weights, ids[..., None], torch.ones_like(weights))
        return self.shared_expert(x) + routed.sum(1), logits


class OlderGraniteMoe(QuantMixture):
    """In older releases of transformers, Granite's router also sorts tokens, on the host."""

    STACKS = "input_linear.weight", "output_linear.weight"

    def forward(self: Any, layer_input: Tensor) -> Any:
        top = self.router.layer(layer_input).float().topk(self.router.top_k)
        weights = top.values.softmax(-1).type_as(layer_input)
        return self.run_experts(layer_input, top.indices, weights).to(layer_input.dtype)


@cache
def quantized_class(kind: type, float_class: type) -> Any:
    members = {"float_class": float_class, "__module__": __name__}
    return type(f"Quant{float_class.__name__}", (kind, float_class), members)


def blank_mixture(kind: type, float_class: type) -> Any:
    """Pickles name this function."""
    return object.__new__(quantized_class(kind, float_class))


def replace_attribute(root: nn.Module, path: str, value: object) -> nn.Module:
    """Exchanges a parameter for a module or the reverse, and returns their owner."""
    name, _, attribute = path.rpartition(".")
    owner = root.get_submodule(name)
    delattr(owner, attribute)
    setattr(owner, attribute, value)
    return owner
