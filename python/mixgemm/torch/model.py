"""`quantize_model`: replacing a model's linear layers in place."""

from collections.abc import Iterable
from typing import TypeVar

from torch import nn

from mixgemm.checkpoints.coverage import OUTPUT_LAYER
from mixgemm.torch.blocks import fuse_quantized_blocks
from mixgemm.torch.linear import check_quantize_input, torch_device
from mixgemm.torch.quantizing import quantize_layers
from mixgemm.torch.selection import choose, is_float_linear
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, check_scheme

Model = TypeVar("Model", bound=nn.Module)


def quantize_model(
    model: Model,
    *,
    bits: int = DEFAULT_BITS,
    group_size: int | None = DEFAULT_GROUP_SIZE,
    symmetric: bool = True,
    format: str | None = None,
    skip: str | Iterable[str] = (OUTPUT_LAYER,),
    fuse: bool = True,
    quantize_input: str | None = None,
    device: object = "auto",
) -> Model:
    """Quantizes the linear layers and the experts of `model` in place, and returns `model`.

    `skip` holds parts of module names, such as "down_proj", "layers.0" or "layers.*.mlp", and
    replaces the default. `fuse` merges projections that read the same input. With a `device`,
    layers go there one at a time as they are quantized, and the rest of the model follows.
    """
    scheme = check_scheme(bits, group_size, symmetric, format)
    check_quantize_input(quantize_input)
    if not isinstance(model, nn.Module) or is_float_linear(model):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a module that holds linear layers, "
            "or use QuantLinear.from_linear"
        )
    place = None if device == "auto" else torch_device(device)
    try:
        quantize_layers(model, choose(model, skip), scheme._asdict(), quantize_input, place)
        if place is not None:
            model.to(place)
    finally:  # An interrupted model is partly quantized, and must still save every tensor.
        if _is_from_transformers(model):
            from mixgemm.torch.quantizer import mark_quantized

            mark_quantized(model, quantize_input)
    if fuse:
        fuse_quantized_blocks(model)
    return model


def _is_from_transformers(model: nn.Module) -> bool:
    classes = {base for module in model.modules() for base in type(module).__mro__}
    return any(base.__module__.startswith("transformers.") for base in classes)
