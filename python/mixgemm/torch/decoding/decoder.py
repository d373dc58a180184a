"""`Decoder`: a fused Llama or Qwen2 model, run over a static cache."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from mixgemm.torch.blocks import FusedBlock
from mixgemm.torch.decoding.operations import Cache, Operations
from mixgemm.torch.linear import QuantLinear


class Decoder:
    """Continues a batch of prompts of one length, by a token a step.

    On a GPU the step, sampling included, is captured once and replayed. It reads and writes only
    `tokens`, `position` and the caches, so the host need not wait for one step to start the next.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: Any,
        capacity: int,
        *,
        batch: int = 1,
        temperature: float = 0.0,
        operations: Operations | None = None,
    ) -> None:
        self.model, self.capacity, self.temperature = model, capacity, temperature
        self.operations = operations or fastest_operations(model)
        self.tokens = torch.zeros(batch, 1, dtype=torch.long, device=model.device)
        self.position = torch.zeros(1, dtype=torch.int32, device=model.device)
        self.caches = self._empty_caches(batch)
        self._graph = self._capture() if self.tokens.is_cuda else None
        self.seek(0)

    @staticmethod
    def supports(model: Any) -> bool:
        """Whether every block is merged, with SiLU, full attention and fixed rotations."""
        blocks = getattr(model.base_model, "layers", None)
        return (
            blocks is not None
            and all(
                isinstance(block, FusedBlock) and _is_plain_and_merged(block) for block in blocks
            )
            and model.base_model.rotary_emb.rope_type in ("default", "linear", "llama3", "yarn")
        )

    def seek(self, length: int) -> None:
        """Makes the next step follow the first `length` cached tokens."""
        self.length = length
        self.position.fill_(length)

    @torch.no_grad()
    def prefill(self, prompts: Tensor) -> None:
        """Reads `prompts` [batch, length], and sets `logits` and `tokens` to what follows."""
        batch, length = prompts.shape
        if batch != len(self.tokens) or not 1 <= length <= self.capacity:
            raise ValueError(
                f"prompts has shape {(batch, length)}; "
                f"this decoder takes {len(self.tokens)} of 1 to {self.capacity} tokens"
            )
        self.logits = self._predict(prompts, is_prompt=True)
        self.seek(length)

    @torch.no_grad()
    def step(self) -> None:
        """Reads `tokens`, and sets `logits` and `tokens` to what follows."""
        if self.length >= self.capacity:
            raise ValueError(f"the cache is full at {self.capacity} tokens; give a larger capacity")
        if self._graph is None:
            self._step()
        else:
            self._graph.replay()
        self.logits = self._step_logits
        self.length += 1

    def stream(self, prompts: Tensor, count: int) -> Iterator[Tensor]:
        """The next `count` tokens of each prompt, on the host; the GPU works one step ahead."""
        self.prefill(prompts)
        for remaining in reversed(range(count)):
            tokens = self.tokens.to("cpu", non_blocking=True, copy=True)
            arrival = torch.cuda.current_stream().record_event() if self.tokens.is_cuda else None
            if remaining:
                self.step()
            if arrival is not None:
                arrival.synchronize()
            yield tokens[:, 0]

    def _step(self) -> None:
        self._step_logits = self._predict(self.tokens, is_prompt=False)
        self.position += 1

    def _predict(self, tokens: Tensor, *, is_prompt: bool) -> Tensor:
        body, operations = self.model.base_model, self.operations
        attend = operations.attend_prompt if is_prompt else operations.attend_token
        norms = [block.input_layernorm for block in body.layers] + [body.norm]
        hidden = body.embed_tokens(tokens)
        normed = operations.add_norm(hidden, None, norms[0])
        for block, cache, next_norm in zip(body.layers, self.caches, norms[1:], strict=True):
            attended = attend(block.self_attn.qkv_proj(normed), cache)
            hidden, normed = self._add_and_norm(
                block.self_attn.o_proj, attended, hidden, block.post_attention_layernorm
            )
            gated = self._gate(block.mlp.gate_up_proj, normed)
            hidden, normed = self._add_and_norm(block.mlp.down_proj, gated, hidden, next_norm)
        logits: Tensor = self.model.lm_head(normed[:, -1])
        self._sample(logits)
        return logits

    def _add_and_norm(self, layer: Any, x: Tensor, hidden: Tensor, norm: Any) -> tuple[Tensor, ...]:
        """The residual joins the product's epilogue if there is one, and else the norm."""
        if isinstance(layer, QuantLinear):
            total = layer(x, residual=hidden)
            return total, self.operations.add_norm(total, None, norm)
        total = layer(x)
        return total, self.operations.add_norm(total, hidden, norm)

    def _gate(self, layer: Any, x: Tensor) -> Any:
        if isinstance(layer, QuantLinear):
            return layer(x, activation="silu", gated=True)
        return self.operations.gated_silu(layer(x))

    def _sample(self, logits: Tensor) -> None:
        if self.temperature:  # the largest after Gumbel noise is a draw from the softmax
            noise = torch.empty_like(logits, dtype=torch.float32).exponential_().log_()
            logits = logits - self.temperature * noise
        torch.argmax(logits, -1, keepdim=True, out=self.tokens)

    def _empty_caches(self, batch: int) -> list[Cache]:
        body, device = self.model.base_model, self.tokens.device
        positions = torch.arange(self.capacity, device=device)[None]
        rotations = body.rotary_emb(positions.float(), positions)
        cosines, sines = (table[0].contiguous() for table in rotations)
        shape = 2, batch, self.model.config.num_key_value_heads, *cosines.shape
        pairs = (torch.zeros(shape, dtype=self.model.dtype, device=device) for _ in body.layers)
        return [Cache(keys, values, cosines, sines, self.position) for keys, values in pairs]

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._step()  # Triton compiles, and cuBLAS takes its workspace for this stream
        with torch.cuda.graph(graph, stream=stream):
            self._step()
        return graph


def fastest_operations(model: Any) -> Operations:
    head_size = model.base_model.layers[0].self_attn.head_dim
    if (
        model.device.type != "cuda"
        or model.dtype not in (torch.float16, torch.bfloat16)
        or head_size not in (16, 32, 64, 128, 256)
        or not _has_triton()
    ):
        return Operations()
    from mixgemm.torch.decoding.triton_operations import TritonOperations

    return TritonOperations(overlap=torch.cuda.get_device_capability(model.device) >= (9, 0))


def _has_triton() -> bool:
    """Older releases lack dependent launch."""
    try:
        return importlib.util.find_spec("triton.language.extra.cuda.gdc") is not None
    except ImportError:
        return False


def _is_plain_and_merged(block: Any) -> bool:
    attention, mlp = block.self_attn, block.mlp
    windowed = getattr(attention, "sliding_window", None) is not None
    return bool(attention.widths and mlp.widths) and mlp.activation == "silu" and not windowed
