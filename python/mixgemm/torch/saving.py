"""What both ways of saving a transformers model write."""

from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from mixgemm.torch.packed_stack import QuantStack
from mixgemm.torch.renaming import labelled_rows, stand_in
from mixgemm.torch.state import State, saved_contents
from mixgemm.weights.weight import QuantizedWeight


def contents_to_save(model: Any, renamed: bool = True) -> tuple[dict[str, QuantizedWeight], State]:
    """The quantized layers and the other tensors, a tied one only once.

    If `renamed`, they have the names that transformers would save the float model with.
    """
    weights, tensors = saved_contents(model.state_dict())
    for target, source in model.all_tied_weights_keys.items():
        both = target in tensors and source in tensors
        if both and tensors[target].data_ptr() == tensors[source].data_ptr():
            del tensors[target]
    return _as_stored(model, weights, tensors) if renamed else (weights, tensors)


def _as_stored(
    model: Any, weights: dict[str, QuantizedWeight], tensors: State
) -> tuple[dict[str, QuantizedWeight], State]:
    """The same contents under the names that transformers saves.

    If the codes cannot follow, as when a float layer would be joined to a quantized one, all keep
    the model's own names, which transformers loads too.
    """
    sources = dict(enumerate(weights.values()))
    try:
        stored = revert_weight_conversion(model, tensors | _stand_ins(model, weights))
        layers: dict[str, Tensor] = {}
        for key in [key for key in stored if stored[key].is_complex()]:
            layers |= _layers_in(key, stored.pop(key), sources)
        return {name: labelled_rows(rows, sources) for name, rows in layers.items()}, stored
    except (AttributeError, RuntimeError, ValueError):
        return weights, tensors


def _stand_ins(model: Any, weights: dict[str, QuantizedWeight]) -> State:
    """The labels of the rows of each float parameter that the weights replace."""
    layers = {
        name: stand_in(number, weight.shape[0])
        for number, (name, weight) in enumerate(weights.items())
    }
    stacks = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantStack):
            labels = torch.stack([layers.pop(f"{name}.{e}") for e in range(module.shape[0])])
            stacks[name] = labels.mT if module.arrangement.transposed else labels
    return {f"{name}.weight": labels for name, labels in layers.items()} | stacks


def _layers_in(key: str, labels: Tensor, sources: dict[int, QuantizedWeight]) -> State:
    """A stored stack becomes a layer per expert. ValueError for what could not be loaded again."""
    name = key.removesuffix(".weight")
    # Older releases of transformers squeeze an expert's labels as they take a stack apart.
    if name != key and labels.shape[1:] in ((1,), ()):
        return {name: labels}
    if labels.ndim == 3:
        experts = labels.flatten(1)[..., None]
        numbers = experts[:, 0, 0].real.long().tolist()
        if torch.equal(experts, torch.stack([stand_in(n, sources[n].shape[0]) for n in numbers])):
            return {f"{name}.{index}": rows for index, rows in enumerate(experts)}
    raise ValueError(f"{key} is not made of whole rows")
