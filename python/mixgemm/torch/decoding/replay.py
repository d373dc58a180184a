"""Decides whether a call of `generate` can be replayed, and hands it to the loop if so."""

# mypy: allow-untyped-calls

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from transformers import GenerationMixin, StoppingCriteriaList, StopStringCriteria
from transformers.cache_utils import Cache

from mixgemm.torch.decoding.loop import Loop
from mixgemm.torch.decoding.prompt import Prompt
from mixgemm.torch.decoding.tracing import NotReplayableError

_OTHER_LOOPS = ("assistant_model", "custom_generate", "synced_gpus")
_OTHER_SETTINGS = ("prefill_chunk_size", "return_dict_in_generate", "token_healing")
_PLAIN_CACHES = (None, "dynamic", "hybrid", "sliding_window", "static")


def replay(model: Any, options: dict[str, Any]) -> Tensor:
    """`model.generate`'s result. Raises `NotReplayableError` before the streamer sees anything."""
    _check_model(model)
    for name, value in options.items():
        if (name in _OTHER_LOOPS and value) or isinstance(value, Cache):
            raise NotReplayableError(f"it was given {name}")
    options = _with_stop_strings_as_criteria(model, options)
    streamer = options.pop("streamer", None)

    def decode(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Tensor:
        _check_settings(model, generation_config)
        if input_ids.device != model.device:
            raise NotReplayableError(f"its tokens are on {input_ids.device}")
        prompt = Prompt.of(input_ids, model_kwargs)
        # Inference mode hides some ops' parts from a trace, and its tensors cannot be reused.
        with torch.inference_mode(False), torch.no_grad(), torch.cuda.device_of(input_ids):
            loop = Loop(prompt, logits_processor, stopping_criteria, generation_config, streamer)
            return loop.run(model)

    result: Tensor = model.generate(custom_generate=decode, **options)
    return result


def _check_model(model: Any) -> None:
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise NotReplayableError("its adapter learns a prompt")
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    if getattr(base.generate, "__func__", None) is not GenerationMixin.generate:
        raise NotReplayableError("the model has a generate of its own")
    if base.config.is_encoder_decoder:
        raise NotReplayableError("the model has an encoder")


def _check_settings(model: Any, config: Any) -> None:
    if (mode := config.get_generation_mode()) not in ("greedy_search", "sample"):
        raise NotReplayableError(f"it asks for {mode.value}")
    for name in _OTHER_SETTINGS:
        if getattr(config, name, None):
            raise NotReplayableError(f"it sets {name}")
    if config.cache_implementation not in _PLAIN_CACHES:
        raise NotReplayableError(f"it asks for the {config.cache_implementation} cache")
    if not model._can_compile_fullgraph:  # transformers' only record of static-cache support
        raise NotReplayableError("transformers cannot run the model over a static cache")
    text = model.config.get_text_config()
    if text._attn_implementation not in ("eager", "sdpa"):
        raise NotReplayableError(f"the model uses {text._attn_implementation} rather than sdpa")
    if model.training or torch.is_autocast_enabled(model.device.type):
        raise NotReplayableError("the model is in training mode, or autocast is on")
    if _has_hooks(model):
        raise NotReplayableError("the model has forward hooks")
    # A step prepares the next position too, which must not fall outside a learned table.
    positions = getattr(text, "max_position_embeddings", None) or config.max_length
    if not hasattr(text, "rope_parameters") and config.max_length > positions:
        raise NotReplayableError(f"max_length exceeds the model's {positions} positions")


def _has_hooks(model: Any) -> bool:
    """A replay would skip them. transformers' own do nothing unless outputs are asked for."""
    tables = [modules._global_forward_hooks, modules._global_forward_pre_hooks]
    for module in model.modules():
        tables += module._forward_hooks, module._forward_pre_hooks
    homes = [getattr(hook, "__module__", None) or "" for table in tables for hook in table.values()]
    return any(not home.startswith("transformers.") for home in homes)


def _with_stop_strings_as_criteria(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """transformers drops the tokenizer when it is given another loop."""
    options = dict(options)
    tokenizer = options.pop("tokenizer", None)
    configs = options.get("generation_config"), model.generation_config
    inherited = next((c.stop_strings for c in configs if c is not None and c.stop_strings), None)
    if tokenizer is not None and (strings := options.get("stop_strings", inherited)):
        criteria = [
            *(options.get("stopping_criteria") or ()),
            StopStringCriteria(tokenizer, strings),
        ]
        options |= {"stopping_criteria": StoppingCriteriaList(criteria), "stop_strings": None}
    return options
