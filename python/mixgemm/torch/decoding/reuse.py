"""Keeps each model's latest step, for as long as the model stays as it was traced."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from mixgemm.torch.decoding import capture
from mixgemm.torch.decoding.prompt import Prompt
from mixgemm.torch.decoding.step import Step
from mixgemm.torch.decoding.tracing import NotReplayableError


class _Entry(NamedTuple):
    description: list[Any]
    form: Hashable
    capacity: int
    step: Step | str  # The step, or the reason that there is none.

    def serves(self, description: list[Any], prompt: Prompt, capacity: int) -> bool:
        if (self.form, self.description) != (prompt.form, description):
            return False
        if isinstance(self.step, str):
            return capacity >= self.capacity
        return capacity <= self.capacity and self.step.is_intact


_IDLE: WeakKeyDictionary[nn.Module, _Entry] = WeakKeyDictionary()
_TURNS: dict[torch.device, Any] = {}
_BUILDING = threading.Lock()


@contextmanager
def borrowed_step(model: Any, prompt: Prompt, capacity: int) -> Iterator[Step]:
    """A step for at least `capacity` tokens.

    Threads take turns on a device, because nothing can sample there while a graph is captured.
    """
    with _TURNS.setdefault(model.device, threading.RLock()):
        entry = _IDLE.pop(model, None)
        if entry is None or not entry.serves(_describe(model), prompt, capacity):
            del entry  # Its cache goes before the next one comes.
            with _BUILDING:
                step = _build(model, prompt, capacity)
            # Described again, as a first call fills in what a module computes lazily.
            entry = _Entry(_describe(model), prompt.form, capacity, step)
        try:
            if isinstance(entry.step, str):
                raise NotReplayableError(entry.step)
            yield entry.step
        finally:
            _IDLE[model] = entry


def _build(model: Any, prompt: Prompt, capacity: int) -> Step | str:
    def attempt() -> Step | str:
        try:
            return Step(model, prompt, capacity, capture.fused_operations(model.device))
        except NotReplayableError as error:
            return str(error)
        except (
            Exception
        ) as error:  # A model may fail in any way on a cache that it does not expect.
            return f"preparing its step failed with {error!r:.300}"

    step = attempt()
    if isinstance(step, Step) or not any(hasattr(m, "num_experts") for m in model.modules()):
        return step
    # Only this way of running float experts never waits for the GPU, but it copies their weights.
    original = model.config.get_text_config()._experts_implementation  # No getter in 5.9.
    try:
        model.set_experts_implementation("batched_mm")
        return attempt()
    except ValueError:  # This model's experts cannot be switched.
        return step
    finally:
        model.set_experts_implementation(original)


def _describe(model: nn.Module) -> list[Any]:
    """Everything that a trace may have depended on: attributes, and where each tensor lies."""
    description: list[Any] = []
    seen: set[int] = set()
    pending: list[Any] = [model]
    while pending:
        value = pending.pop()
        if isinstance(value, bool | int | float | str | None):
            description.append(value)
        elif isinstance(value, dict):
            description += value
            pending += value.values()
        elif isinstance(value, list | tuple | set):
            pending += value
        elif isinstance(value, Tensor):
            description.append((value.data_ptr(), value.shape, value.dtype))
        else:
            description.append((type(value), id(value)))
            if isinstance(value, nn.Module | PreTrainedConfig) and id(value) not in seen:
                seen.add(id(value))
                pending.append(vars(value))
    return description
