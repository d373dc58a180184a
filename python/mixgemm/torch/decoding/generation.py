"""Streaming a model's continuation of a prompt, and timing it."""

# mypy: allow-untyped-calls

import time
from typing import Any

import torch
from torch import Tensor
from transformers import TextStreamer

from mixgemm.torch.decoding.decoder import Decoder


class TimedStreamer(TextStreamer):
    """Prints text as it forms, and notes when each new token arrived."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.started = time.perf_counter()
        self.arrivals: list[float] = []

    def put(self, value: Any) -> None:
        if self.next_tokens_are_prompt:
            self.started = time.perf_counter()
        else:
            self.arrivals.append(time.perf_counter())
        super().put(value)

    @property
    def tokens_per_second(self) -> float | None:
        """The rate after the first token, which waited for the prompt to be read."""
        steps = len(self.arrivals) - 1
        return steps / (self.arrivals[-1] - self.arrivals[0]) if steps > 0 else None


def generate(model: Any, prompt: Tensor, streamer: Any, count: int, temperature: float) -> None:
    """Gives `streamer` the prompt [1, length], then up to `count` new tokens."""
    if not Decoder.supports(model):
        _generate_eagerly(model, prompt.to(model.device), streamer, count, temperature)
        return
    endings = model.generation_config.eos_token_id
    endings = [endings] if isinstance(endings, int) else endings or []
    with torch.cuda.device(model.device if model.device.type == "cuda" else -1):
        decoder = Decoder(model, prompt.shape[1] + count, temperature=temperature)
        streamer.put(prompt)
        for token in decoder.stream(prompt.to(model.device), count):
            streamer.put(token)
            if int(token) in endings:
                break
    streamer.end()


def _generate_eagerly(
    model: Any, prompt: Tensor, streamer: Any, count: int, temperature: float
) -> None:
    sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        streamer=streamer,
        max_new_tokens=count,
        do_sample=bool(temperature),
        repetition_penalty=1.0,
        **sampling,
    )
