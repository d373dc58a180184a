"""Finding a transformers model's layers of experts, and putting quantized stacks into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from torch import nn

from mixgemm.cpu.activations import CLAMP_LIMIT, SWISH_SLOPE
from mixgemm.dispatch.expert_calls import CLAMPED_GATE
from mixgemm.dispatch.expert_layer import MAX_EXPERTS
from mixgemm.torch.blocks import activation_name
from mixgemm.torch.mixture_modules import (
    Llama4Moe,
    OlderGraniteMoe,
    QuantMixture,
    StandardExperts,
    quantized_class,
    replace_attribute,
)
from mixgemm.torch.packed_stack import Arrangement, QuantStack
from mixgemm.weights.experts import QuantizedExperts

_GRANITES = ("GraniteMoeMoE", "GraniteMoeSharedMoE", "GraniteMoeHybridMoE")


@dataclass(frozen=True)
class Mixture:
    """A float module that runs a stack `gate_up` and a stack `down`."""

    name: str
    module: Any
    kind: type[QuantMixture]
    activation: str | None  # None if the kernels cannot run it.
    arrangement: Arrangement  # of gate_up

    @property
    def stacks(self) -> dict[str, Arrangement]:
        """By the parameters' names in the model, gate_up first."""
        keys = (f"{self.name}.{path}".removeprefix(".") for path in self.kind.STACKS)
        down = self.arrangement._replace(interleaved=False)
        return dict(zip(keys, (self.arrangement, down), strict=True))

    def install(self, stacks: Sequence[QuantizedExperts], quantize_input: str | None) -> None:
        module = self.module
        for path, order, experts in zip(
            self.kind.STACKS, self.stacks.values(), stacks, strict=True
        ):
            stack = QuantStack(experts, order, attrgetter(path)(module).dtype)
            owner: Any = replace_attribute(module, path, stack.train(module.training))
            owner._is_hf_initialized = True  # transformers would fill the stack with random values.
        bases: tuple[type, type] = self.kind, module.__class__
        module.__class__ = quantized_class(*bases)
        module.gate_activation, module.quantize_input = self.activation, quantize_input


def find_mixtures(model: nn.Module) -> list[Mixture]:
    """A module that two parents share is listed under both names."""
    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    mixtures = []
    for name, module in modules.items():
        if isinstance(module, QuantMixture) or not (found := _recognize(module)):
            continue
        kind, activation, arrangement = found
        # An adapter's wrapper, or a forward set on the instance, expects the float parameters.
        is_plain = not name.endswith("base_layer") and "forward" not in vars(module)
        runs = is_plain and len(attrgetter(kind.STACKS[0])(module)) <= MAX_EXPERTS
        mixtures.append(Mixture(name, module, kind, activation if runs else None, arrangement))
    return mixtures


def _recognize(module: Any) -> tuple[type[QuantMixture], str | None, Arrangement] | None:
    name = type(module).__name__
    if name == "Llama4TextMoe" and type(module.experts).__name__ == "Llama4TextExperts":
        return Llama4Moe, activation_name(module.experts.act_fn), Arrangement(transposed=True)
    if name in _GRANITES and hasattr(module, "input_linear"):
        return OlderGraniteMoe, activation_name(module.activation), Arrangement()
    # transformers' decorator for experts sets these attributes.
    if vars(module).get("has_gate") and all(hasattr(module, s) for s in StandardExperts.STACKS):
        arrangement = Arrangement(module.is_transposed, not module.is_concatenated)
        return StandardExperts, _standard_gate(module), arrangement
    return None


def _standard_gate(module: Any) -> str | None:
    if getattr(module, "has_post_expert_norm", False):
        return None
    if not hasattr(type(module).forward, "__wrapped__"):  # A subclass has code of its own.
        return None
    gate = module._apply_gate.__qualname__
    if gate == "GptOssExperts._apply_gate":
        return CLAMPED_GATE if (module.alpha, module.limit) == (SWISH_SLOPE, CLAMP_LIMIT) else None
    is_plain = gate == "_default_apply_gate" and module.is_concatenated
    return activation_name(module.act_fn) if is_plain else None
