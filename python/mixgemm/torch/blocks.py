"""Llama and Qwen2 blocks that run four matrix products, with their epilogues fused.

Each class extends transformers' own, which keeps its hooks, caches and attention backends working.
"""

from collections.abc import Callable, Container
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen2 import modeling_qwen2 as qwen2

from mixgemm.torch.linear import project
from mixgemm.torch.merging import MergesProjections

# transformers' names for the activations that the epilogue has.
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh"}


class FusedAttention(MergesProjections):
    MERGED, PARTS = "qkv_proj", ("q_proj", "k_proj", "v_proj")
    attend: ClassVar[Callable[..., Any]]  # transformers' forward

    def forward(
        self, hidden_states: Tensor, *args: Any, residual: Tensor | None = None, **options: Any
    ) -> Any:
        stand_in = _AttentionStandIn(self, hidden_states, residual)
        return type(self).attend(stand_in, hidden_states, *args, **options)


class _AttentionStandIn:
    """The `self` of transformers' forward for one call: it answers for the four projections."""

    def __init__(self, attention: Any, x: Tensor, residual: Tensor | None) -> None:
        self._attention, self._residual = attention, residual
        if attention.widths:
            self._qkv = attention.qkv_proj(x).split(attention.widths, -1)
        else:
            self._qkv = attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)

    def q_proj(self, _: Tensor) -> Any:
        return self._qkv[0]

    def k_proj(self, _: Tensor) -> Any:
        return self._qkv[1]

    def v_proj(self, _: Tensor) -> Any:
        return self._qkv[2]

    def o_proj(self, x: Tensor) -> Tensor:
        return project(self._attention.o_proj, x, residual=self._residual)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attention, name)


class FusedMlp(MergesProjections):
    MERGED, PARTS = "gate_up_proj", ("gate_proj", "up_proj")

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = mlp.gate_proj, mlp.up_proj, mlp.down_proj
        self.act_fn = mlp.act_fn
        self.activation = _ACTIVATIONS.get(mlp.config.hidden_act)
        self.train(mlp.training)

    def forward(self: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.widths and self.activation:
            gated = project(self.gate_up_proj, x, self.activation, gated=True)
        elif self.widths:
            gate, up = self.gate_up_proj(x).chunk(2, -1)
            gated = self.act_fn(gate) * up
        else:
            gated = self.act_fn(self.gate_proj(x)) * self.up_proj(x)
        return project(self.down_proj, gated, residual=residual)


class FusedBlock(nn.Module):
    def forward(
        self: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **options: Any
    ) -> Any:
        attended, _ = self.self_attn(
            self.input_layernorm(hidden_states),
            attention_mask=attention_mask,
            residual=hidden_states,
            **options,
        )
        return self.mlp(self.post_attention_layernorm(attended), residual=attended)


class FusedLlamaAttention(FusedAttention, llama.LlamaAttention):
    attend = llama.LlamaAttention.forward


class FusedQwen2Attention(FusedAttention, qwen2.Qwen2Attention):
    attend = qwen2.Qwen2Attention.forward


class FusedLlamaBlock(FusedBlock, llama.LlamaDecoderLayer):
    pass


class FusedQwen2Block(FusedBlock, qwen2.Qwen2DecoderLayer):
    pass


# A block's class, its attention's and its MLP's: what the first two become.
_FUSED: dict[tuple[type, ...], tuple[type, type]] = {
    (llama.LlamaDecoderLayer, llama.LlamaAttention, llama.LlamaMLP): (
        FusedLlamaBlock,
        FusedLlamaAttention,
    ),
    (qwen2.Qwen2DecoderLayer, qwen2.Qwen2Attention, qwen2.Qwen2MLP): (
        FusedQwen2Block,
        FusedQwen2Attention,
    ),
}


def fuse_block(block: Any, apart: Container[nn.Module] = ()) -> None:
    """Fuses `block` in place if it is an unmodified Llama or Qwen2 block; ignores other modules."""
    members = block, getattr(block, "self_attn", None), getattr(block, "mlp", None)
    fused = _FUSED.get(tuple(type(member) for member in members))
    # accelerate's offloading, for one, replaces an instance's forward.
    if fused is None or any("forward" in vars(member) for member in members):
        return
    block.__class__, block.self_attn.__class__ = fused
    block.mlp = FusedMlp(block.mlp)
    block.self_attn.merge(apart)
    block.mlp.merge(apart)
