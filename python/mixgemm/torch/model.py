"""`quantize_model`: replacing a model's linear layers in place."""

import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from torch import nn
from tqdm import tqdm

from mixgemm.torch.linear import (
    QuantLinear,
    check_quantize_input,
    float_weight,
    is_conv1d,
    torch_device,
)
from mixgemm.weights.plain import check_format

Model = TypeVar("Model", bound=nn.Module)

_OUTPUT_LAYER = "lm_head"


def quantize_model(
    model: Model,
    *,
    bits: int = 4,
    group_size: int | None = 128,
    symmetric: bool = True,
    skip: str | Iterable[str] = (_OUTPUT_LAYER,),
    fuse: bool = True,
    quantize_input: str | None = None,
    device: object = "auto",
) -> Model:
    """Replaces each `nn.Linear` in `model` with a `QuantLinear`, and returns `model`.

    `skip` holds parts of module names, such as "down_proj", "layers.0" or "layers.*.mlp". `fuse`
    merges the projections of Llama and Qwen2 blocks. With a `device`, layers go there one at a
    time as they are quantized, and the rest of the model follows.
    """
    check_format(bits, group_size)
    check_quantize_input(quantize_input)
    if not isinstance(model, nn.Module) or _is_float(model):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a module that holds linear layers, "
            "or use QuantLinear.from_linear"
        )
    options: dict[str, Any] = {
        "bits": bits,
        "group_size": group_size,
        "symmetric": symmetric,
        "quantize_input": quantize_input,
        "device": device,
    }
    skipped = _skipped_modules(model, [skip] if isinstance(skip, str) else list(skip))
    total = sum(_size(m) for m in model.modules() if _is_float(m) and m not in skipped)
    # A layer that two parents share is quantized once, yet each float layer is freed on the way.
    replacements: WeakKeyDictionary[nn.Module, QuantLinear] = WeakKeyDictionary()
    transformers_model = _is_from_transformers(model)
    if transformers_model:
        from mixgemm.torch import blocks, quantizer

    def replace_within(parent: nn.Module, prefix: str) -> None:
        if fuse and transformers_model:
            blocks.fuse_block(parent, apart=skipped)
        for name, child in parent._modules.items():
            if child is None or child in skipped:
                continue
            if not _is_float(child):
                replace_within(child, f"{prefix}{name}.")
                continue
            if child not in replacements:
                replacements[child] = _quantized(child, prefix + name, options)
                progress.update(_size(child))
            parent._modules[name] = replacements[child]

    with tqdm(desc="Quantizing", total=total, unit="", unit_scale=True, delay=1) as progress:
        replace_within(model, "")
    if device != "auto":
        model.to(torch_device(device))
    if transformers_model and total:
        quantizer.mark_quantized(model, quantize_input)
    return model


def _is_float(module: Any) -> bool:
    """Subclasses compute something else, or have owners that read their weights directly."""
    return type(module) is nn.Linear or is_conv1d(module)


def _size(layer: nn.Module) -> int:
    return float_weight(layer).numel()


def _is_from_transformers(model: nn.Module) -> bool:
    return any(type(module).__module__.startswith("transformers") for module in model.modules())


def _quantized(linear: Any, name: str, options: dict[str, Any]) -> QuantLinear:
    try:
        return QuantLinear.from_linear(linear, **options)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from error


def _skipped_modules(model: nn.Module, patterns: list[str]) -> set[nn.Module]:
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for pattern in patterns:
        names = [name for name in modules if fnmatchcase(f".{name}.", f"*.{pattern}.*")]
        if not names and pattern != _OUTPUT_LAYER:
            warnings.warn(f"skip holds {pattern!r}, which is in no module's name", stacklevel=3)
        skipped.update(modules[name] for name in names)
    return skipped
