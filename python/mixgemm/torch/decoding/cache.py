"""A static cache whose layers all take a step's slot from one tensor."""

# mypy: allow-untyped-calls

from typing import Any

from torch import Tensor
from transformers.cache_utils import StaticCache, StaticLayer, StaticSlidingWindowLayer


class StepCache(StaticCache):
    """Sliding layers are as long as the others here, so that only their masks differ.

    transformers' own roll their contents and count on the host, which a graph cannot replay.
    Layers with other state, such as a recurrent one, stay transformers' own.
    """

    def __init__(self, config: Any, capacity: int, position: Tensor) -> None:
        super().__init__(config=config, max_cache_len=capacity)
        for index, layer in enumerate(self.layers):
            if type(layer) in (StaticLayer, StaticSlidingWindowLayer):
                self.layers[index] = _Layer(capacity, position)

    def expect(self, prompt_length: int | None) -> None:
        """Prepares for a forward pass over a prompt, or else over one token at the position."""
        if prompt_length:
            self.reset()
        for layer in self.layers:
            if isinstance(layer, _Layer):
                layer.prompt_length, layer.appended = prompt_length, 0
                # This makes `generate` build the masks from the config, as a sliding cache needs.
                layer.is_compileable = prompt_length is None


class _Layer(StaticLayer):
    """A prompt attends to itself alone, exactly as it does with a dynamic cache."""

    keys: Tensor
    values: Tensor
    prompt_length: int | None
    appended: int  # Tokens cached by the current forward pass.

    def __init__(self, capacity: int, position: Tensor) -> None:
        super().__init__(max_cache_len=capacity)
        self.position = position

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        self.appended += key_states.shape[2]
        if self.appended != (self.prompt_length or 1):
            raise ValueError("a layer caches other tokens than those that it was given")
        if self.prompt_length is None:
            self.keys.index_copy_(2, self.position, key_states)
            self.values.index_copy_(2, self.position, value_states)
            return self.keys, self.values
        self.keys[:, :, : self.appended] = key_states
        self.values[:, :, : self.appended] = value_states
        return key_states, value_states

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.prompt_length or self.max_cache_len, 0

    def get_seq_length(self) -> Any:
        return self.appended if self.prompt_length else self.position[0] + self.appended
