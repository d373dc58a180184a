"""What a checkpoint's tensors are to transformers' model, found without reading them."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig
from transformers.conversion_mapping import get_model_conversion_mapping

from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.coverage import OUTPUT_LAYER, Reason, Role
from mixgemm.torch.linear import is_conv1d
from mixgemm.torch.mixtures import find_mixtures
from mixgemm.torch.renaming import Conversion, conversions_for
from mixgemm.torch.selection import choose
from mixgemm.torch.sources import model_class


def roles_in_model(checkpoint: Checkpoint) -> dict[str, Role]:
    """What `quantize_model` would choose. Empty if transformers cannot build the model."""
    if (model := _build(checkpoint)) is None:
        return {}
    choice = choose(model, OUTPUT_LAYER)
    mixtures = {key: mixture for mixture in find_mixtures(model) for key in mixture.stacks}
    roles: dict[str, Role] = {}
    shapes = {key: tensor.shape for key, tensor in checkpoint.tensors.stored.items()}
    for conversion in conversions_for(model, get_model_conversion_mapping(model), shapes):
        if conversion.target not in choice:
            continue
        names = list(conversion.shapes(model, shapes))
        reason = next(filter(None, map(choice.get, names)), None)
        transposed = is_conv1d(model.get_submodule(conversion.target.rpartition(".")[0]))
        mixture, stored = mixtures.get(conversion.target), shapes[next(iter(conversion.sources))]
        if mixture and len(stored) == 3:
            can_follow = conversion.at_most_transposes
            transposed = mixture.arrangement.transposed != _transposes(model, conversion, stored)
        else:
            can_follow = reason is None and conversion.row_labels(model, shapes) is not None
        reason = reason or (None if can_follow else Reason.REARRANGED)
        names += mixture.stacks if mixture else ()  # To skip one stack is to skip both.
        roles |= dict.fromkeys(conversion.sources, Role(reason, names, transposed))
    return roles


def names_in_model(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """The modules that each stored layer fills: its own, and any tied to it."""
    if (model := _build(checkpoint)) is None:
        return {}
    keys = [*checkpoint.tensors.stored, *(f"{name}.weight" for name in checkpoint.layers)]
    conversions = conversions_for(model, get_model_conversion_mapping(model), keys)
    stored = {conversion.target for conversion in conversions}
    ties = {key: to for key, to in model.all_tied_weights_keys.items() if key not in stored}
    names: dict[str, list[str]] = {}
    for conversion in conversions:
        if conversion.converter is None and conversion.target.endswith(".weight"):
            tied = (key for key, to in ties.items() if to == conversion.target)
            modules = [key.removesuffix(".weight") for key in (conversion.target, *tied)]
            names |= {key.removesuffix(".weight"): modules for key in conversion.sources}
    return names


def _transposes(model: Any, conversion: Conversion, shape: Sequence[int]) -> bool:
    """Some of transformers' transpositions leave alone a tensor that has the right shape."""
    if conversion.converter is None or not conversion.at_most_transposes:
        return False
    stored = torch.empty(shape, device="meta")
    return conversion.run(model, lambda _: stored)[conversion.target] is not stored


def _build(checkpoint: Checkpoint) -> Any:
    """A checkpoint's own code is never run."""
    try:
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        kind = model_class(config, trust_remote_code=False)
        with torch.device("meta"):
            if hasattr(kind, "from_config"):
                model = kind.from_config(config, trust_remote_code=False)
            else:
                model = kind(config)
    except Exception:  # Any model's constructor may run here, and their errors share no base class.
        return None
    return model.to(config.dtype) if config.dtype in (torch.float16, torch.bfloat16) else model
