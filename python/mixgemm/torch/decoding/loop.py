"""The loop that transformers' `generate` hands over to, with its processors and criteria."""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor

from mixgemm.torch.decoding.prompt import Prompt
from mixgemm.torch.decoding.reuse import borrowed_step
from mixgemm.torch.decoding.step import Step
from mixgemm.torch.decoding.tracing import NotReplayableError

_SMALLEST_CAPACITY = 512
# A cache has room for at most this many new tokens at first, as most replies end early.
_HEADROOM = 1024


class Loop:
    """Picks tokens as transformers does, but starts each step before it checks whether to stop."""

    def __init__(
        self, prompt: Prompt, processors: Any, criteria: Any, config: Any, streamer: Any
    ) -> None:
        self.prompt, self.config, self.streamer = prompt, config, streamer
        self.processors, self.criteria = processors, criteria
        self.tokens = prompt.tokens
        self.finished = self.tokens.new_zeros(len(self.tokens), dtype=torch.bool)
        self.padding = _padding_token(config) if len(self.tokens) > 1 else None
        self.is_done = False

    def run(self, model: Any) -> Tensor:
        """The prompt and its continuation. A sequence that fills its cache gets a larger one."""
        while not self.is_done:
            wanted = min(self.config.max_length, self.tokens.shape[1] + _HEADROOM)
            capacity = max(_SMALLEST_CAPACITY, 1 << (wanted - 1).bit_length())
            try:
                self._fill_a_cache(model, capacity)
            except NotReplayableError as error:
                if self.tokens is self.prompt.tokens:
                    raise
                raise RuntimeError(f"no cache of {capacity} tokens was made: {error}") from error
        if self.streamer is not None:
            self.streamer.end()
        return self.tokens

    def _fill_a_cache(self, model: Any, capacity: int) -> None:
        with borrowed_step(model, self.prompt, capacity) as step:
            if self.streamer is not None and self.tokens is self.prompt.tokens:
                self.streamer.put(self.tokens.cpu())
            self._decode(step, step.prefill(model, self.prompt.continued(self.tokens)))

    def _decode(self, step: Step, logits: Tensor) -> None:
        streams = torch.get_device_module(step.device)
        main, checking = streams.current_stream(), streams.Stream(priority=-1)
        end = min(self.config.max_length, step.capacity)
        while not self.is_done and self.tokens.shape[1] < end:
            chosen = self._choose(logits)
            checking.wait_stream(main)
            if self.tokens.shape[1] + 1 < end:
                logits = step(chosen)
            # The host waits for this stream, so the next round may use what it wrote.
            with streams.stream(checking):
                tokens = torch.cat([self.tokens, chosen[:, None]], -1)
                self.finished |= self.criteria(tokens, None)
                self.is_done = bool(self.finished.all())
                self.tokens, on_host = tokens, chosen.cpu()
            if self.streamer is not None:
                self.streamer.put(on_host)
        self.is_done |= self.tokens.shape[1] >= self.config.max_length
        self.tokens = self.tokens.clone()  # The caller's stream should own the result's memory.
        if self.tokens.is_cuda:
            main.synchronize()  # The step may go to another thread next.

    def _choose(self, scores: Tensor) -> Tensor:
        if self.processors or self.config.do_sample:
            scores = self.processors(self.tokens, scores.to(torch.float32, copy=True))
        if self.config.do_sample:
            chosen = torch.multinomial(scores.softmax(-1), 1)[:, 0]
        else:
            chosen = scores.argmax(-1)
        return chosen if self.padding is None else chosen.masked_fill(self.finished, self.padding)


def _padding_token(config: Any) -> int | None:
    """What follows a finished sequence: transformers pads only if there is an end token."""
    if config.eos_token_id is None:
        return None
    token = config.eos_token_id if config.pad_token_id is None else config.pad_token_id
    return int(torch.as_tensor(token).flatten()[0])
