"""`Prompt`: the inputs that transformers' `generate` prepares for a text model."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache

from mixgemm.torch.decoding.tracing import NotReplayableError


@dataclass
class Prompt:
    tokens: Tensor  # [batch, length]
    mask: Any  # [batch, length], or None if nothing is padding
    positions: Any  # [..., batch or 1, length], or None if the model takes none
    cache_name: str  # The forward pass's argument, which differs by model and release.
    settings: dict[str, Any]

    @staticmethod
    def of(tokens: Tensor, inputs: dict[str, Any]) -> "Prompt":
        given = {name: value for name, value in inputs.items() if value is not None}
        cache_name = next((name for name in given if isinstance(given[name], Cache)), None)
        if cache_name is None:
            raise NotReplayableError("it runs without a cache")
        del given[cache_name]
        mask, positions = given.pop("attention_mask", None), given.pop("position_ids", None)
        if others := given.keys() - {"use_cache", "logits_to_keep"}:
            raise NotReplayableError(f"it was given {', '.join(sorted(others))}")
        if mask is not None and mask.shape != tokens.shape:
            raise NotReplayableError("its mask and its tokens differ in shape")
        return Prompt(tokens, mask, positions, cache_name, given)

    @property
    def form(self) -> Hashable:
        """Equal for prompts that one step can continue."""
        positions = None if self.positions is None else self.positions.shape[:-1]
        return len(self.tokens), positions, tuple(self.settings.items())

    def blank(self, length: int, device: torch.device) -> "Prompt":
        """A prompt of the same form, with `length` tokens that mean nothing."""
        tokens = torch.zeros(len(self.tokens), length, dtype=torch.long, device=device)
        positions = None
        if self.positions is not None:
            positions = torch.arange(length, device=device).repeat(*self.positions.shape[:-1], 1)
        return replace(self, tokens=tokens, mask=torch.ones_like(tokens), positions=positions)

    def continued(self, tokens: Tensor) -> "Prompt":
        """This prompt grown into `tokens`, which begin with it."""
        count = tokens.shape[1] - self.tokens.shape[1]
        mask, positions = self.mask, self.positions
        if mask is not None:
            mask = torch.cat([mask, mask.new_ones(len(mask), count)], -1)
        if positions is not None:
            steps = torch.arange(1, count + 1, device=positions.device)
            positions = torch.cat([positions, positions[..., -1:] + steps], -1)
        return replace(self, tokens=tokens, mask=mask, positions=positions)

    def logits(self, model: Any, cache: Cache, **stage: Any) -> Tensor:
        """Runs the model as `generate` does, and gives the last token's logits."""
        inputs = {self.cache_name: cache, "attention_mask": self.mask, **self.settings}
        if self.positions is not None:
            inputs["position_ids"] = self.positions
        prepared = model.prepare_inputs_for_generation(self.tokens, **stage, **inputs)
        logits: Tensor = model(**prepared, return_dict=True).logits[:, -1]
        return logits
