"""mixgemm's entry in transformers' quantizer registry."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.checkpoints import mixgemm_format
from mixgemm.checkpoints.coverage import OUTPUT_LAYER
from mixgemm.checkpoints.mixgemm_layers import encode_layer
from mixgemm.torch.arrival import QuantizeOnArrival
from mixgemm.torch.blocks import fuse_quantized_blocks, unfuse
from mixgemm.torch.filling import Filler
from mixgemm.torch.linear import check_quantize_input, torch_device
from mixgemm.torch.packed_module import PackedBuffer
from mixgemm.torch.replacing import dequantize_layers
from mixgemm.torch.saving import contents_to_save
from mixgemm.torch.selection import is_adapted
from mixgemm.torch.sources import checkpoint_of
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, Scheme, check_scheme

METHOD = "mixgemm"
# Kept in the model's config, as it is a way to run the weights and no part of their format.
QUANTIZE_INPUT_KEY = "mixgemm_quantize_input"


@register_quantization_config(METHOD)
@dataclass(kw_only=True)
class MixgemmConfig(QuantizationConfigMixin):
    """Has transformers' `from_pretrained` quantize a float model, as `quantize_model` would.

    The options steer one load and are not saved, since each saved layer describes itself.
    """

    bits: int = DEFAULT_BITS
    group_size: int | None = DEFAULT_GROUP_SIZE
    symmetric: bool = True
    format: str | None = None
    skip: str | Iterable[str] = (OUTPUT_LAYER,)
    fuse: bool = True
    quantize_input: str | None = None
    device: object = None  # By default, wherever transformers puts the model.
    quant_method: Any = METHOD
    version: int = 1

    def __post_init__(self) -> None:
        self.scheme()
        check_quantize_input(self.quantize_input)
        self.skip = (self.skip,) if isinstance(self.skip, str) else tuple(self.skip)
        self.device = None if self.device is None else str(torch_device(self.device))

    def scheme(self) -> Scheme:
        return check_scheme(self.bits, self.group_size, self.symmetric, self.format)

    def to_dict(self) -> dict[str, Any]:
        return mixgemm_format.quantization_config(self.version)


@register_quantizer(METHOD)
class MixgemmQuantizer(HfQuantizer):
    """transformers loads the float tensors, and `mixgemm.load` the quantized layers."""

    quantization_config: MixgemmConfig
    is_trainable = True
    is_compileable = True
    saves_renamed = False  # Set by the model's `save_pretrained`; see overrides.py.
    _on_arrival: QuantizeOnArrival | None = None

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **context: Any) -> None:
        checkpoint = checkpoint_of(context["checkpoint_files"] or [])
        if self.pre_quantized and checkpoint is not None:
            checkpoint.refuse_stray_tensors()
        elif checkpoint:
            raise ValueError(
                f"{checkpoint.folder} is already quantized ({checkpoint.format}); "
                "load it with mixgemm.torch.from_pretrained"
            )
        elif self.pre_quantized:
            raise ValueError("a model in mixgemm's format must be loaded from safetensors files")
        else:
            self._on_arrival = QuantizeOnArrival(model, self.quantization_config)
        if checkpoint is not None:
            self._loading = model, checkpoint
        self._shapes = {key: parameter.shape for key, parameter in model.named_parameters()}
        # transformers only ever loads float tensors here. Some releases would otherwise take a
        # renamed one for a quantized one, and not cast it to the model's type.
        self.pre_quantized = False

    def update_weight_conversions(self, weight_conversions: Any, *_: Any, **__: Any) -> Any:
        """This is the first moment at which the renaming is known, the user's own included."""
        if loading := vars(self).pop("_loading", None):
            model, checkpoint = loading
            if self._on_arrival:
                self._on_arrival.take_stacks(model, checkpoint, weight_conversions)
            else:
                self._filler = Filler(model, checkpoint, weight_conversions)
        return weight_conversions

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return self._on_arrival is not None and param_name in self._on_arrival.keys

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        chosen = self.param_needs_quantization(model, param_name)
        return self.quantization_config.scheme().bits / 8 if chosen else param.element_size()

    def get_quantize_ops(self) -> Any:
        return self._on_arrival

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        config = self.quantization_config
        if len(places := set(getattr(model, "hf_device_map", {}).values())) > 1 or "disk" in places:
            raise ValueError(f"device_map spreads the model over {places}; name one device")
        device = torch_device(config.device or model.device)
        # The loading state is dropped, since the model keeps this object and may be pickled.
        _check_shapes(model, vars(self).pop("_shapes"))
        if arrival := vars(self).pop("_on_arrival", None):
            mode = config.quantize_input
            arrival.finish(model, mode, device)
        else:
            mode = getattr(model.config, QUANTIZE_INPUT_KEY, None)
            vars(self).pop("_filler").fill(device, mode)
        mark_quantized(model.to(device), mode)
        if config.fuse:
            fuse_quantized_blocks(model)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        """Makes `model.save_pretrained` write mixgemm's format."""
        if any(map(is_adapted, model.modules())):
            return None, {}  # transformers saves the adapter alone.
        weights, tensors = contents_to_save(model, self.saves_renamed)
        descriptions = {}
        for name, weight in weights.items():
            descriptions[name], arrays = encode_layer(name, weight)
            tensors |= {key: TORCH.wrap(array) for key, array in arrays.items()}
        version = mixgemm_format.version_of(descriptions)  # transformers saves the config next.
        model.config.quantization_config = replace(self.quantization_config, version=version)
        return tensors, mixgemm_format.metadata(descriptions)

    def dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        unfuse(model)
        dequantize_layers(model, dtype or model.dtype)
        vars(model.config).pop(QUANTIZE_INPUT_KEY, None)
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call,unused-ignore]
        return model


def _check_shapes(model: Any, built: dict[str, torch.Size]) -> None:
    """Older releases of transformers take a tensor of any shape if the model has a quantizer."""
    for key, parameter in model.named_parameters():
        if parameter.shape != built.get(key, parameter.shape):
            raise ValueError(
                f"the checkpoint's {key!r} has shape {tuple(parameter.shape)}, but the config "
                f"gives it {tuple(built[key])}"
            )


def mark_quantized(root: Any, quantize_input: str | None) -> None:
    """Tells the outermost transformers models in `root` that they hold quantized layers."""
    if not isinstance(root, transformers.PreTrainedModel):
        for child in root.children():
            mark_quantized(child, quantize_input)
    elif any(isinstance(module, PackedBuffer) for module in root.modules()):
        model: Any = root
        if not isinstance(getattr(model, "hf_quantizer", None), MixgemmQuantizer):
            model.config.quantization_config = MixgemmConfig()
            model.hf_quantizer = MixgemmQuantizer(model.config.quantization_config)
        setattr(model.config, QUANTIZE_INPUT_KEY, quantize_input)
        model.is_quantized, model.quantization_method = True, METHOD
        for module in model.modules():
            if isinstance(module, transformers.PreTrainedModel):
                _untie_quantized_layers(module)


def _untie_quantized_layers(model: Any) -> None:
    """A quantized layer has its own weight, which `tie_weights` must not try to replace."""
    floats = dict(model.named_parameters(remove_duplicate=False))
    floats |= dict(model.named_buffers(remove_duplicate=False))
    ties = getattr(model, "all_tied_weights_keys", {})
    kept = {key: source for key, source in ties.items() if key in floats and source in floats}
    if kept != ties:
        model.all_tied_weights_keys, model._tied_weights_keys = kept, dict(kept)
        if not kept:
            model.config.tie_word_embeddings = False
            model.config.get_text_config(decoder=True).tie_word_embeddings = False
