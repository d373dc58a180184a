"""`generate`: transformers' own, with each decode step replayed from a CUDA graph."""

import functools
import logging
from typing import Any

from torch import Tensor


def generate(
    model: Any, input_ids: Tensor | None = None, generation_config: Any = None, **options: Any
) -> Any:
    """Takes the arguments of `model.generate`, and gives its result.

    On a GPU, greedy search and sampling replay the model's own forward pass over a static cache.
    Any other call goes to `model.generate`, and the reason is logged once.
    """
    if not hasattr(model, "generate") or not hasattr(model, "config"):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a language model from transformers"
        )
    if input_ids is not None:
        options["inputs"] = input_ids
    if generation_config is not None:
        options["generation_config"] = generation_config
    if model.device.type == "cuda":
        from mixgemm.torch.decoding.replay import replay
        from mixgemm.torch.decoding.tracing import NotReplayableError

        try:
            return replay(model, options)
        except NotReplayableError as reason:
            _log_once(f"mixgemm: this call runs at the speed of model.generate, because {reason}")
    return model.generate(**options)


@functools.cache
def _log_once(message: str) -> None:
    logging.getLogger("mixgemm").warning(message)
