"""Choosing the layers to quantize, with a reason for every weight that stays float."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from mixgemm.checkpoints.coverage import OUTPUT_LAYER, Reason, matches
from mixgemm.torch.linear import QuantLinear, is_conv1d
from mixgemm.torch.mixtures import Mixture, find_mixtures
from mixgemm.torch.weight_reads import layers_read_by_owners

# Each float matrix or stack by its parameter's name. None means that it is to be quantized.
Choice = dict[str, Reason | None]

# Subclasses of nn.Linear whose own forward computes the same thing.
_PLAIN_SUBCLASSES = ("FalconLinear",)
_TASK_HEADS = ("classifier", "qa_outputs", "score")
_GATE = re.compile(r".*(gate|gating).*|wg")


def choose(model: nn.Module, skip: str | Iterable[str]) -> Choice:
    """What to quantize in a float model. The first reason that applies is the one given."""
    modules = dict(model.named_modules(remove_duplicate=False))
    patterns, mixtures = [skip] if isinstance(skip, str) else list(skip), find_mixtures(model)
    preferences = (
        (Reason.SKIPPED, _skipped(modules, patterns, mixtures)),
        (Reason.ADAPTER, _adapters(model)),
        (Reason.ROUTER, _routers(model)),
    )
    choice = obstacles(model)
    for key, obstacle in choice.items():
        owner = modules[key.rpartition(".")[0]]
        choice[key] = next((reason for reason, held in preferences if owner in held), obstacle)
    for stacks in (mixture.stacks for mixture in mixtures):
        if any(matches(key, pattern) for key in stacks for pattern in patterns):
            choice |= dict.fromkeys(stacks, Reason.SKIPPED)  # The two run together, or not at all.
    return choice


def obstacles(model: nn.Module) -> Choice:
    """What could not run quantized, even if a checkpoint holds it that way."""
    read, wide = layers_read_by_owners(model), kept_in_float32(model)
    choice: Choice = {}
    for key, parameter in model.named_parameters(remove_duplicate=False):
        if parameter.ndim < 2 or not parameter.numel() or key.endswith("_proj_bias"):
            continue
        name, _, attribute = key.rpartition(".")
        owner = model.get_submodule(name)
        if isinstance(owner, nn.Embedding | nn.EmbeddingBag):
            choice[key] = Reason.EMBEDDING
        elif not is_float_linear(owner):
            stacked = parameter.ndim == 3 and "expert" in f"{key}{type(owner).__name__}".lower()
            choice[key] = Reason.EXPERTS if stacked else Reason.NOT_LINEAR
        elif owner in read:
            choice[key] = Reason.READ_BY_OWNER
        elif attribute != "weight" or not _is_plain(owner):
            choice[key] = Reason.CUSTOM_LAYER
        else:
            choice[key] = Reason.FLOAT32 if key in wide else None
    for mixture in find_mixtures(model):
        reason = Reason.FLOAT32 if wide & mixture.stacks.keys() else None
        choice |= dict.fromkeys(mixture.stacks, reason if mixture.activation else Reason.EXPERTS)
    return choice


def is_float_linear(module: nn.Module) -> bool:
    linear = isinstance(module, nn.Linear) and not isinstance(module, QuantLinear)
    return linear or is_conv1d(module)


def is_adapted(module: nn.Module) -> bool:
    """Whether this is one of PEFT's wrappers around a layer."""
    return hasattr(type(module), "adapter_layer_names")


def kept_in_float32(model: nn.Module) -> set[str]:
    """The parameters that a 16-bit transformers model declares would overflow or lose too much."""
    patterns: list[str] = []
    for module in model.modules():
        dtype = getattr(module, "dtype", None) if hasattr(module, "_keep_in_fp32_modules") else None
        if dtype == torch.float16:
            patterns += getattr(module, "_keep_in_fp32_modules", None) or ()
        if dtype in (torch.float16, torch.bfloat16):
            patterns += getattr(module, "_keep_in_fp32_modules_strict", None) or ()
    keys = (key for key, _ in model.named_parameters(remove_duplicate=False))
    return {key for key in keys if any(matches(key, pattern) for pattern in patterns)}


def _is_plain(layer: nn.Module) -> bool:
    """Whether a `QuantLinear` would compute what this linear layer does, and lose no state."""
    same_code = type(layer).forward is nn.Linear.forward or is_conv1d(layer)
    tensors = {name for name, _ in (*layer.named_parameters(), *layer.named_buffers())}
    return (same_code or type(layer).__name__ in _PLAIN_SUBCLASSES) and tensors <= {
        "weight",
        "bias",
    }


def output_layers(model: nn.Module) -> set[nn.Module]:
    """The output heads of transformers' models, which many do not call lm_head."""
    owners: list[Any] = [m for m in model.modules() if hasattr(m, "get_output_embeddings")]
    heads = [owner.get_output_embeddings() for owner in owners]
    heads += [getattr(owner, name, None) for owner in owners for name in _TASK_HEADS]
    return {layer for head in heads if isinstance(head, nn.Module) for layer in head.modules()}


def _skipped(
    modules: dict[str, nn.Module], patterns: list[str], mixtures: list[Mixture]
) -> set[nn.Module]:
    skipped: set[nn.Module] = set()
    for pattern in patterns:
        found = {module for name, module in modules.items() if matches(name, pattern)}
        if pattern == OUTPUT_LAYER:
            found |= output_layers(modules[""])
        elif not found and not any(matches(key, pattern) for m in mixtures for key in m.stacks):
            warnings.warn(f"skip holds {pattern!r}, which is in no module's name", stacklevel=4)
        skipped |= found
    return skipped


def _adapters(model: nn.Module) -> set[nn.Module]:
    return {
        layer
        for wrapper in filter(is_adapted, model.modules())
        for name, child in wrapper.named_children()
        if name != "base_layer"
        for layer in child.modules()
    }


def _routers(model: nn.Module) -> set[nn.Module]:
    """A rounding error in a router picks other experts, and a router is too small to matter."""
    routers: set[nn.Module] = set()
    for parent in model.modules():
        children = dict(parent.named_children())
        for name, child in children.items():
            is_gate = "experts" in children and _GATE.fullmatch(name) and "proj" not in name
            if is_gate or "router" in name.split("_") or type(child).__name__.endswith("Router"):
                routers.update(child.modules())
    return routers
