"""Methods of a transformers model that its quantizer has no hook for."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from mixgemm.torch.linear import QuantLinear
from mixgemm.torch.packed_stack import QuantStack


class Override:
    """A method of one model. A bound method would be a cycle, which delays freeing the model."""

    def __init__(self, function: Callable[..., Any], model: Any) -> None:
        self._function, self._model = function, weakref.ref(model)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._function(self._model(), *args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Override, (self._function, self._model())


def num_parameters(model: Any, only_trainable: bool = False, *args: Any, **options: Any) -> int:
    count: int = type(model).num_parameters(model, only_trainable, *args, **options)
    for module in () if only_trainable else model.modules():
        if isinstance(module, QuantLinear):
            count += module.in_features * module.out_features
        elif isinstance(module, QuantStack):
            count += math.prod(module.shape)
    return count


def save_pretrained(
    model: Any, *args: Any, save_original_format: bool = True, **options: Any
) -> Any:
    """The quantizer renames the tensors itself, because the files' metadata names them too."""
    model.hf_quantizer.saves_renamed = save_original_format
    return type(model).save_pretrained(model, *args, save_original_format=False, **options)


def install(model: Any) -> None:
    model.save_pretrained = Override(save_pretrained, model)
    for module in model.modules():
        if hasattr(type(module), "num_parameters"):
            module.num_parameters = Override(num_parameters, module)


def remove(model: Any) -> None:
    for module in model.modules():
        for name in [name for name, value in vars(module).items() if isinstance(value, Override)]:
            delattr(module, name)
