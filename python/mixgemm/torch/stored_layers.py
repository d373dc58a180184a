"""A checkpoint's layers and tensors, under the keys that a float checkpoint would give them."""

import torch
from torch import Tensor

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.weights.transposing import transpose
from mixgemm.weights.weight import QuantizedWeight


class StoredLayers:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.names = {f"{name}.weight": name for name in checkpoint}  # of the quantized layers
        self.shapes = {key: tensor.shape for key, tensor in checkpoint.tensors.stored.items()}
        self.shapes |= {key: checkpoint.layers[name].shape for key, name in self.names.items()}
        self._transposed: set[str] = set()

    def mark_transposed(self, key: str) -> None:
        """For a layer that is stored as [K, N]. From now on it reads as [N, K]."""
        self._transposed.add(key)
        self.shapes[key] = self.shapes[key][::-1]

    def quantized(self, key: str, device: object) -> QuantizedWeight:
        if key in self._transposed:
            return transpose(self.checkpoint.read(self.names[key], "cpu"), device)
        return self.checkpoint.read(self.names[key], device)

    def as_float(self, key: str) -> Tensor:
        if key not in self.names:
            stored: Tensor = TORCH.wrap(self.checkpoint.tensors[key])
            return stored.float()
        values = torch.from_numpy(self.checkpoint.read(self.names[key], "cpu").dequantize())
        return values.T if key in self._transposed else values
