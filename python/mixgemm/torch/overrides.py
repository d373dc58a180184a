"""Two methods of transformers' models that its quantizers have no hook for.

They are wrapped on the base class, and act as before on a model without quantized layers. A method
set on an instance would either keep the model alive in a cycle, or lose it in `load().save(...)`.
"""

import copy
import math
from functools import wraps
from typing import Any

from transformers import PreTrainedModel

from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.packed_module import PackedBuffer
from mixgemm.torch.packed_stack import QuantStack
from mixgemm.torch.quantizer import MixgemmQuantizer, mark_quantized

_NUM_PARAMETERS: Any = PreTrainedModel.num_parameters
_SAVE_PRETRAINED: Any = PreTrainedModel.save_pretrained


def install() -> None:
    for method in (_num_parameters, _save_pretrained):
        setattr(PreTrainedModel, method.__name__, method)


@wraps(_NUM_PARAMETERS)
def _num_parameters(model: Any, only_trainable: bool = False, *args: Any, **options: Any) -> int:
    count: int = _NUM_PARAMETERS(model, only_trainable, *args, **options)
    for module in () if only_trainable else model.modules():
        if isinstance(module, QuantLinear):
            count += module.in_features * module.out_features
        elif isinstance(module, QuantStack):
            count += math.prod(module.shape)
    return count


@wraps(_SAVE_PRETRAINED)
def _save_pretrained(model: Any, *args: Any, **options: Any) -> Any:
    if any(isinstance(module, PackedBuffer) for module in model.modules()):
        model = _with_quantizer(model)
        # The quantizer renames the tensors itself, because the files' metadata names them too.
        model.hf_quantizer.saves_renamed = options.get("save_original_format", True)
        options["save_original_format"] = False
    return _SAVE_PRETRAINED(model, *args, **options)


def _with_quantizer(model: Any) -> Any:
    """A part of a quantized model, such as its language model, has no quantizer of its own."""
    if isinstance(getattr(model, "hf_quantizer", None), MixgemmQuantizer):
        return model
    part = copy.copy(model)
    part.config = copy.deepcopy(model.config)
    modes = (layer.quantize_input for layer in model.modules() if isinstance(layer, QuantLinear))
    mark_quantized(part, next(modes, None))
    return part
