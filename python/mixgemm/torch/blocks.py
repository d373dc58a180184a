"""Attention and MLP modules with merged projections, and blocks with fused residuals.

A fused module's class extends transformers' own, which keeps its hooks, caches and attention
backends working. These classes are made on demand, so that no unused model's code is imported.
"""

import importlib
import re
from functools import cache, partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from mixgemm.torch.linear import QuantLinear, project
from mixgemm.torch.merging import MergesProjections, is_hooked

# The families whose attention feeds one input to q_proj, k_proj and v_proj, and whose MLP is
# down_proj(act_fn(gate_proj(x)) * up_proj(x)), with their packages in transformers.
_FAMILIES = {
    "Gemma": "gemma",
    "Gemma2": "gemma2",
    "Gemma3": "gemma3",
    "Llama": "llama",
    "Mistral": "mistral",
    "Mixtral": "mixtral",
    "Qwen2": "qwen2",
    "Qwen2Moe": "qwen2_moe",
    "Qwen3": "qwen3",
    "Qwen3Moe": "qwen3_moe",
}
_FUSED_RESIDUALS = ("Llama", "Qwen2")
# transformers' classes for the activations that the epilogue has.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
}


class FusedAttention(MergesProjections):
    MERGED, PARTS = "qkv_proj", ("q_proj", "k_proj", "v_proj")
    original: Any  # transformers' class.

    def forward(
        self, hidden_states: Tensor, *args: Any, residual: Tensor | None = None, **options: Any
    ) -> Any:
        stand_in = _AttentionStandIn(self, hidden_states, residual)
        return self.original.forward(stand_in, hidden_states, *args, **options)


class _AttentionStandIn:
    """The `self` of transformers' forward for one call: it answers for the four projections."""

    def __init__(self, attention: Any, x: Tensor, residual: Tensor | None) -> None:
        self._attention, self._residual = attention, residual
        if (merged := attention.merged_layer()) is not None:
            self._qkv = merged(x).split(attention.widths, -1)
        else:
            self._qkv = attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)

    def q_proj(self, _: Tensor) -> Any:
        return self._qkv[0]

    def k_proj(self, _: Tensor) -> Any:
        return self._qkv[1]

    def v_proj(self, _: Tensor) -> Any:
        return self._qkv[2]

    def o_proj(self, x: Tensor) -> Tensor:
        return _add_projection(self._attention.o_proj, x, self._residual)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attention, name)


class FusedMlp(MergesProjections):
    MERGED, PARTS = "gate_up_proj", ("gate_proj", "up_proj")

    @property
    def activation(self) -> str | None:
        """The epilogue's name for `act_fn`, if it has one."""
        return activation_name(self.act_fn)

    def forward(self: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
        merged, act_fn = self.merged_layer(), self.act_fn
        if merged is None:
            gated = act_fn(self.gate_proj(x)) * self.up_proj(x)
        elif (activation := self.activation) and not is_hooked(act_fn):
            gated = project(merged, x, activation, gated=True)
        else:
            gate, up = merged(x).chunk(2, -1)
            gated = act_fn(gate) * up
        return _add_projection(self.down_proj, gated, residual)


class FusedBlock(nn.Module):
    def forward(
        self: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **options: Any
    ) -> Any:
        attention, mlp = self.self_attn, self.mlp
        if not (_takes_residual(attention) and _takes_residual(mlp)):
            return self.original.forward(self, hidden_states, attention_mask, **options)
        attended, _ = attention(
            self.input_layernorm(hidden_states),
            attention_mask=attention_mask,
            residual=hidden_states,
            **options,
        )
        return mlp(self.post_attention_layernorm(attended), residual=attended)


# The end of a fused class's name, and the end of the original's with the class that is mixed in.
_KINDS = {
    "Attention": ("Attention", FusedAttention),
    "Mlp": ("MLP", FusedMlp),
    "Block": ("DecoderLayer", FusedBlock),
}


def activation_name(function: object) -> str | None:
    """The epilogue's name for one of transformers' activations, if it has one."""
    return "silu" if function is functional.silu else _ACTIVATIONS.get(type(function).__name__)


def fuse_block(module: Any, floats: bool = True) -> None:
    """For `model.apply`: fuses a block, an attention or an MLP of a known family in place."""
    if (fused := _fused_class_of(module.__class__)) and "forward" not in vars(module):
        module.__class__ = fused
    is_apart = isinstance(module, MergesProjections) and not module.widths
    if is_apart and (floats or isinstance(getattr(module, module.PARTS[0]), QuantLinear)):
        module.merge()


def fuse_quantized_blocks(model: nn.Module) -> None:
    """Goes one module at a time, so that each one's separate weights are freed on the way."""
    if any(isinstance(module, QuantLinear) for module in model.modules()):
        model.apply(partial(fuse_block, floats=False))


def unfuse(model: nn.Module) -> None:
    """Gives fused modules their own projections and transformers' classes again."""
    for module in list(model.modules()):
        if isinstance(module, MergesProjections):
            module.split()
        if "original" in vars(type(module)) and not getattr(module, "widths", ()):
            module.__class__ = module.original  # type: ignore[assignment]


def _takes_residual(member: nn.Module) -> bool:
    """A hook on the module expects its output without the residual."""
    return isinstance(member, MergesProjections) and not is_hooked(member)


def _add_projection(layer: nn.Module, x: Tensor, residual: Tensor | None) -> Tensor:
    if residual is not None and not is_hooked(layer):
        return project(layer, x, residual=residual)
    result: Tensor = layer(x) if residual is None else layer(x) + residual
    return result


@cache
def _fused_class_of(original: type) -> type | None:
    for family, package in _FAMILIES.items():
        if original.__module__ == f"transformers.models.{package}.modeling_{package}":
            for kind, (ending, mixin) in _KINDS.items():
                if original.__name__ == family + ending and (
                    mixin is not FusedBlock or family in _FUSED_RESIDUALS
                ):
                    members = {"original": original, "__module__": __name__}
                    return type(f"Fused{family}{kind}", (mixin, original), members)
    return None


def __getattr__(name: str) -> type | None:
    """Pickles name the fused classes, such as FusedLlamaAttention."""
    match = re.fullmatch(f"Fused({'|'.join(_FAMILIES)})({'|'.join(_KINDS)})", name)
    if match is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = _FAMILIES[match[1]]
    module = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    return _fused_class_of(getattr(module, match[1] + _KINDS[match[2]][0]))
