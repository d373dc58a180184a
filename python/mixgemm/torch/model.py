"""`quantize_model`: replacing a model's linear layers in place."""

from collections.abc import Iterable
from typing import TypeVar

from torch import nn

from mixgemm.checkpoints.coverage import OUTPUT_LAYER
from mixgemm.torch.blocks import fuse_quantized_blocks
from mixgemm.torch.linear import check_quantize_input, torch_device
from mixgemm.torch.replacing import quantize_layers
from mixgemm.torch.selection import choose, is_float_linear
from mixgemm.weights.plain import check_format

Model = TypeVar("Model", bound=nn.Module)


def quantize_model(
    model: Model,
    *,
    bits: int = 4,
    group_size: int | None = 128,
    symmetric: bool = True,
    skip: str | Iterable[str] = (OUTPUT_LAYER,),
    fuse: bool = True,
    quantize_input: str | None = None,
    device: object = "auto",
) -> Model:
    """Replaces the linear layers in `model` with `QuantLinear`s, and returns `model`.

    `skip` holds parts of module names, such as "down_proj", "layers.0" or "layers.*.mlp", and
    replaces the default. `fuse` merges the projections of Llama and Qwen2 blocks. With a `device`,
    layers go there one at a time as they are quantized, and the rest of the model follows.
    """
    check_format(bits, group_size)
    check_quantize_input(quantize_input)
    if not isinstance(model, nn.Module) or is_float_linear(model):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a module that holds linear layers, "
            "or use QuantLinear.from_linear"
        )
    place = None if device == "auto" else torch_device(device)
    format = {"bits": bits, "group_size": group_size, "symmetric": symmetric}
    try:
        quantize_layers(model, choose(model, skip), format, quantize_input, place)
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
