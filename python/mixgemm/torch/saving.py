"""What both ways of saving a transformers model write."""

from typing import Any

from mixgemm.torch.renaming import as_stored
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
    return as_stored(model, weights, tensors) if renamed else (weights, tensors)
