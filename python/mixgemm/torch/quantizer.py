"""mixgemm's entry in transformers' quantizer registry."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.checkpoints import mixgemm_format
from mixgemm.checkpoints.checkpoint import Checkpoint, load
from mixgemm.torch.linear import QuantLinear, float_weight, is_conv1d
from mixgemm.torch.state import saved_contents

METHOD = "mixgemm"
# Kept in the model's config, as it is a way to run the weights and no part of their format.
QUANTIZE_INPUT_KEY = "mixgemm_quantize_input"


@register_quantization_config(METHOD)
class MixgemmConfig(QuantizationConfigMixin):
    """`device` and `fuse` steer one load, and are not saved."""

    def __init__(self, device: str | None = None, fuse: bool = True, **_: object) -> None:
        self.quant_method: Any = METHOD
        self.device, self.fuse = device, fuse

    def to_dict(self) -> dict[str, Any]:
        return dict(mixgemm_format.QUANTIZATION_CONFIG)


@register_quantizer(METHOD)
class MixgemmQuantizer(HfQuantizer):
    """transformers loads the float tensors, and `mixgemm.load` the quantized layers."""

    quantization_config: MixgemmConfig
    requires_calibration = True  # so transformers refuses to load a float model through it
    is_trainable = True
    is_compileable = True

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **context: Any) -> None:
        self._checkpoint = load(Path(context["checkpoint_files"][0]).parent, device="cpu")
        for stored_name in self._checkpoint:
            name = _name_in_model(model, stored_name, self._checkpoint)
            model.set_submodule(name, _Vacancy(stored_name, model.get_submodule(name)))
        read_later = {f"^{re.escape(name)}\\." for name, _ in _vacancies(model)}
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, *read_later}
        _untie_quantized_output(model)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        from mixgemm.torch.blocks import fuse_block

        checkpoint = vars(self).pop(
            "_checkpoint"
        )  # the model keeps this object, and may be pickled
        model.to(self.quantization_config.device or model.device)
        quantize_input = getattr(model.config, QUANTIZE_INPUT_KEY, None)
        for name, vacancy in _vacancies(model):
            weight = checkpoint.read(vacancy.stored_name, model.device)
            bias = _bias(checkpoint, vacancy, model.dtype)
            model.set_submodule(
                name, QuantLinear(weight, bias, quantize_input=quantize_input).eval()
            )
        if self.quantization_config.fuse:
            model.apply(fuse_block)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Makes `model.save_pretrained` write mixgemm's format."""
        weights, tensors = saved_contents(model.state_dict())
        descriptions = {}
        for name, weight in weights.items():
            descriptions[name], arrays = mixgemm_format.encode(name, weight.to_codes())
            tensors |= {key: TORCH.wrap(array) for key, array in arrays.items()}
        return tensors, mixgemm_format.metadata(descriptions)


def mark_quantized(root: nn.Module, quantize_input: str | None) -> None:
    """Leaves a model that was quantized in memory as loading would have left it."""
    model: Any = root
    if hasattr(model, "save_pretrained") and hasattr(model, "config"):
        model.config.quantization_config = MixgemmConfig()
        setattr(model.config, QUANTIZE_INPUT_KEY, quantize_input)
        model.hf_quantizer = MixgemmQuantizer(model.config.quantization_config)
        model.is_quantized, model.quantization_method = True, METHOD
        _untie_quantized_output(model)


class _Vacancy(nn.Module):
    """Holds a quantized layer's place, with no tensor for transformers to allocate or cast."""

    def __init__(self, stored_name: str, layer: Any) -> None:
        super().__init__()
        self.stored_name, self.has_bias = stored_name, layer.bias is not None
        self.weight = layer.weight.detach()  # on the meta device; some models initialize it by name


def _vacancies(model: nn.Module) -> list[tuple[str, _Vacancy]]:
    return [(name, m) for name, m in model.named_modules() if isinstance(m, _Vacancy)]


def _name_in_model(model: Any, stored_name: str, checkpoint: Checkpoint) -> str:
    """A checkpoint may hold the base model alone, and the reverse."""
    prefix, shape = f"{model.base_model_prefix}.", checkpoint.layers[stored_name].shape
    for name in (stored_name, prefix + stored_name, stored_name.removeprefix(prefix)):
        try:
            layer = model.get_submodule(name)
        except AttributeError:
            continue
        if (isinstance(layer, nn.Linear) or is_conv1d(layer)) and float_weight(
            layer
        ).shape == shape:
            return name
    raise ValueError(
        f"{checkpoint.folder}: {stored_name!r} is quantized with shape {shape}, "
        f"but {type(model).__name__} has no such linear layer"
    )


def _bias(checkpoint: Checkpoint, vacancy: _Vacancy, dtype: torch.dtype) -> Tensor | None:
    stored = checkpoint.tensors.get(f"{vacancy.stored_name}.bias")
    if stored is None:
        if vacancy.has_bias:
            raise ValueError(f"{checkpoint.folder}: {vacancy.stored_name!r} lacks its bias")
        return None
    bias: Tensor = TORCH.wrap(stored).to(dtype)
    return bias if vacancy.has_bias or bias.any() else None  # AutoGPTQ gives zeros to every layer


def _untie_quantized_output(model: Any) -> None:
    if isinstance(model.get_output_embeddings(), QuantLinear | _Vacancy):
        model.config.tie_word_embeddings = False
        model.all_tied_weights_keys = {}
