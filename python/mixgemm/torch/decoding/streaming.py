"""Printing a reply as it forms, and timing it."""

# mypy: allow-untyped-calls

import time
from typing import Any

from transformers import TextStreamer


class TimedStreamer(TextStreamer):
    """Notes each new token of one sequence, and when it arrived."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.started = time.perf_counter()
        self.tokens: list[int] = []
        self.arrivals: list[float] = []

    def put(self, value: Any) -> None:
        if not self.next_tokens_are_prompt:
            self.tokens.append(int(value))
            self.arrivals.append(time.perf_counter())
        super().put(value)

    @property
    def tokens_per_second(self) -> float | None:
        """The rate after the first token, which waited for the prompt to be read."""
        steps = len(self.arrivals) - 1
        return steps / (self.arrivals[-1] - self.arrivals[0]) if steps > 0 else None
