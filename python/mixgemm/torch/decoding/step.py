"""`Step`: a model's forward pass over one token per sequence, as a CUDA graph."""

# mypy: allow-untyped-calls

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx

from mixgemm.torch.decoding import capture, graphs
from mixgemm.torch.decoding.cache import StepCache
from mixgemm.torch.decoding.fusions import fuse
from mixgemm.torch.decoding.hoisting import Preamble, mark_hoisted
from mixgemm.torch.decoding.prompt import Prompt
from mixgemm.torch.decoding.tracing import NotReplayableError, trace


class Step:
    """Continues batches like `prompt` up to `capacity` tokens. Without a GPU, it runs the trace.

    It reads and writes only its own tensors and the model's, so the host need not wait for one
    step before it starts the next. A captured step keeps neither the model nor its weights alive.
    """

    def __init__(self, model: Any, prompt: Prompt, capacity: int, operations: Any) -> None:
        """`operations` are the kernels to fuse with, or None to leave the ops as they are."""
        self.capacity, self.device = capacity, model.device
        self._inputs = prompt.blank(1, self.device)
        self._inputs.mask = self._inputs.mask.new_ones(len(prompt.tokens), capacity)
        self._slot = torch.zeros(1, dtype=torch.long, device=self.device)
        self._positions = [t for t in (self._slot, self._inputs.positions) if t is not None]
        self._cache = StepCache(model.config, capacity, self._slot)

        graph = self._trace(model)
        constants = graphs.placeholders(graph)
        self._constants = [weakref.ref(node.meta["tensor"]) for node in constants]
        self._owned = [node.meta["tensor"] for node in constants if "literal" in node.meta]
        mark_hoisted(graph, self._inputs.tokens, [*self._positions, self._inputs.mask])
        if operations is not None:
            fuse(graph, operations)
        preamble = Preamble(graph)
        self._owned += preamble.buffers
        self._refresh, _ = capture.replayable(
            lambda: preamble.publish(preamble.compute()), self.device
        )
        self._run, self._logits = capture.replayable(self._program(graph, preamble), self.device)

    @property
    def is_intact(self) -> bool:
        """Whether every tensor that the graph addresses still exists."""
        return all(constant() is not None for constant in self._constants)

    def prefill(self, model: Any, prompt: Prompt) -> Tensor:
        """Starts over from `prompt`, and gives the logits [batch, vocabulary] that follow it."""
        logits = self._read(model, prompt)
        self._refresh()
        return logits

    def __call__(self, tokens: Tensor) -> Tensor:
        """The logits that follow `tokens` [batch]. The next call overwrites them."""
        self._inputs.tokens.copy_(tokens[:, None])
        logits: Tensor | None = self._run()
        return self._logits if logits is None else logits

    def _read(self, model: Any, prompt: Prompt) -> Tensor:
        length = prompt.tokens.shape[1]
        self._cache.expect(length)
        logits = prompt.logits(model, self._cache, is_first_iteration=True)
        self._slot.fill_(length)
        self._inputs.mask.fill_(1)
        if prompt.mask is not None:
            self._inputs.mask[:, :length] = prompt.mask
        if prompt.positions is not None:
            self._inputs.positions.copy_(prompt.positions[..., -1:] + 1)
        return logits

    def _trace(self, model: Any) -> fx.Graph:
        """Traces at two positions: what differs between them lives in Python, and would freeze."""
        traces = []
        for length in (1, 2):
            self._read(model, self._inputs.blank(length, self.device))
            self._cache.expect(None)
            traces.append(
                trace(
                    lambda: self._inputs.logits(model, self._cache, next_sequence_length=1),
                    self.device,
                )
            )
        if traces[0].signature != traces[1].signature:
            raise NotReplayableError("its step changes from one token to the next")
        return traces[1].graph

    def _program(self, graph: fx.Graph, preamble: Preamble) -> Callable[[], Tensor]:
        """The step, with the next one's preamble beside it on a second stream."""
        streams = torch.get_device_module(self.device)
        side, results = capture.streams_of(self.device).side, list[Tensor]()

        @contextmanager
        def forked() -> Iterator[None]:
            side.wait_stream(streams.current_stream())
            with streams.stream(side):
                yield

        def publish() -> None:
            with forked():
                preamble.publish(results)

        def program() -> Tensor:
            with forked():
                for position in self._positions:
                    position += 1
                results[:] = preamble.compute()
            logits: Tensor = graphs.run(graph)
            streams.current_stream().wait_stream(side)
            return logits

        with graph.inserting_after(preamble.last_reader(graph)):
            graph.call_function(publish)
        return program
