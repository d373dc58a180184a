"""A GGUF file's tensors as transformers stores them: with its names, and its order of rows."""

import copy
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.checkpoint import Checkpoint, Tensors
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.stored import Layer, StoredTensor
from mixgemm.torch.gguf.architectures import Architecture
from mixgemm.torch.gguf.config import ROPE_TENSORS
from mixgemm.torch.linear import is_conv1d

_EXPERT = re.compile(r"blk\.(\d+)\.ffn_(gate|up|down)_exps\.(\d+)")


def as_transformers_stores(
    checkpoint: Checkpoint, gguf_name: str, architecture: Architecture, config: Any
) -> Checkpoint:
    """Nothing is read here. A tensor that the model has no place for is refused."""
    translation = _Translation(gguf_name, architecture, config)
    tensors: dict[str, StoredTensor] = {}
    for key, tensor in checkpoint.tensors.stored.items():
        if key.endswith("_exps.weight"):
            stack, experts = key.removesuffix(".weight"), range(tensor.shape[0])
            tensors |= {f"{stack}.{index}.weight": tensor.slice(index) for index in experts}
        elif key not in ROPE_TENSORS:
            tensors[key] = tensor
    result = copy.copy(checkpoint)
    result.layers = dict(map(translation.layer, checkpoint.layers, checkpoint.layers.values()))
    result.tensors = Tensors(dict(map(translation.tensor, tensors, tensors.values())))
    return result


class _Translation:
    def __init__(self, gguf_name: str, architecture: Architecture, config: Any) -> None:
        self._architecture, self._config = architecture, config
        with torch.device("meta"):
            self._model = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
        # The package has only the table that llama.cpp's converter uses, so it is inverted.
        gguf = require("gguf", "gguf")
        kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == gguf_name)
        table = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
        prefix = f"{self._model.base_model_prefix}."
        self._modules: dict[str | None, str] = {
            table.get_name(name) or table.get_name(name.removeprefix(prefix)): name
            for name in (key.rpartition(".")[0] for key in self._model.state_dict())
        }

    def layer(self, name: str, layer: Layer) -> tuple[str, Layer]:
        module = self._module(name, layer.parts[0])
        if (order := self._row_order(name, layer.parts[0])) is None:
            return module, replace(layer, stack=None)

        def decode() -> dict[str, Any]:
            arguments = layer.decode().items()
            return {k: a[order] if isinstance(a, np.ndarray) else a for k, a in arguments}

        return module, replace(layer, decode=decode)

    def tensor(self, key: str, tensor: StoredTensor) -> tuple[str, StoredTensor]:
        name, _, part = key.rpartition(".")
        module = self._module(name, tensor)
        owner = None if _EXPERT.fullmatch(name) else self._model.get_submodule(module)
        if owner is not None and not isinstance(getattr(owner, part, None), torch.Tensor):
            raise self._no_place_for(tensor)
        if (order := self._row_order(name, tensor)) is not None:
            tensor = _changed(tensor, tensor.shape, lambda values: values[order])
        elif self._architecture.adds_one_to_norms and name.endswith("norm"):
            tensor = _changed(tensor, tensor.shape, lambda values: values - 1)
        elif owner is not None and is_conv1d(owner):
            tensor = _changed(tensor, tensor.shape[::-1], np.transpose)
        elif name.endswith("ffn_gate_inp_shexp"):
            tensor = _changed(tensor, (1, tensor.shape[-1]), np.atleast_2d)
        return f"{module}.{part}", tensor

    def _module(self, name: str, stored: StoredTensor) -> str:
        if (match := _EXPERT.fullmatch(name)) and f"blk.{match[1]}.ffn_gate_inp" in self._modules:
            projection = self._architecture.expert_names[("gate", "up", "down").index(match[2])]
            return f"model.layers.{match[1]}.mlp.experts.{match[3]}.{projection}"
        if name not in self._modules:
            raise self._no_place_for(stored)
        return self._modules[name]

    def _no_place_for(self, stored: StoredTensor) -> ValueError:
        kind = type(self._model).__name__
        return stored.error(f"has no place in {kind}, and ignoring it could change the results")

    def _row_order(self, name: str, stored: StoredTensor) -> HostArray | None:
        """The file's row behind each of transformers' rows, if they differ."""
        if not (self._architecture.interleaves_heads and name.endswith((".attn_q", ".attn_k"))):
            return None
        config, rows = self._config, stored.shape[0]
        heads = config.num_attention_heads if name.endswith("q") else config.num_key_value_heads
        if rows % (2 * heads):
            raise stored.error(f"has {rows} rows, which do not make {heads} heads")
        return np.arange(rows).reshape(heads, -1, 2).swapaxes(1, 2).ravel()


def _changed(
    tensor: StoredTensor, shape: tuple[int, ...], change: Callable[[HostArray], HostArray]
) -> StoredTensor:
    return replace(tensor, shape=shape, view=lambda: change(tensor.view()), read_slice=None)
