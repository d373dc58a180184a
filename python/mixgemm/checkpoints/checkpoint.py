"""`load`, and the lazy mappings that it returns."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray, device_name, resolve_device
from mixgemm.checkpoints import foreign, gguf_models, onnx_models, safetensors_models
from mixgemm.checkpoints.bit_streams import PackedCodes
from mixgemm.checkpoints.json_files import read_model_config
from mixgemm.checkpoints.locate import Location, locate
from mixgemm.checkpoints.stored import FLOAT_TYPES, Contents, StoredTensor
from mixgemm.weights.weight import QuantizedWeight


class Tensors(Mapping[str, HostArray]):
    """A checkpoint's unquantized tensors. Each look-up reads one into a new NumPy array."""

    def __init__(self, stored: Mapping[str, StoredTensor]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> HostArray:
        return np.array(self.stored[name].view())

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


class Checkpoint(Mapping[str, QuantizedWeight]):
    """Quantized layers by name. Each look-up reads and packs one, and nothing is cached.

    `tensors` holds everything else, biases included; `layers` describes each layer as stored,
    and `files` lists the files that hold the weights.
    """

    def __init__(self, location: Location, contents: Contents, device: str) -> None:
        self.folder = location.folder.absolute()
        self.format = contents.format
        self.layers = contents.layers
        self.tensors = Tensors(contents.tensors)
        self.files = sorted(
            {part.file for layer in contents.layers.values() for part in layer.parts}
            | {tensor.file for tensor in contents.tensors.values()}
        )
        self.container_metadata = contents.metadata
        self._device = device

    @cached_property
    def config(self) -> dict[str, Any]:
        """The model's config.json; empty if there is none."""
        return read_model_config(self.folder)

    @property
    def float_type(self) -> str | None:
        """The type of the largest float tensor, for a config that does not name the model's."""
        floats = (t for t in self.tensors.stored.values() if t.dtype in FLOAT_TYPES)
        largest = max(floats, key=lambda tensor: tensor.nbytes, default=None)
        return None if largest is None else largest.dtype.name

    def read(self, name: str, device: object) -> QuantizedWeight:
        """The layer `name` on `device`."""
        layer, place = self.layers[name], resolve_device(device)
        arguments = layer.decode()
        if isinstance(codes := arguments["codes"], PackedCodes):
            arguments["codes"] = codes.unpack(place)
        zeros = arguments.get("zeros")
        if self.format != "mixgemm" and np.all(zeros == 1 << (arguments["bits"] - 1)):
            del arguments["zeros"]  # The default needs no storage.
        try:
            return QuantizedWeight.from_codes(
                **arguments, group_size=layer.group_size, device=device_name(place)
            )
        except ValueError as error:
            raise layer.parts[0].error(f"belongs to an invalid layer: {error}") from error

    def refuse_stray_tensors(self) -> None:
        """For callers that build a model, and would drop tensors that change its arithmetic.

        `load` has checked other tools' formats. Ours holds whatever tensors were given to `save`.
        """
        foreign.refuse_unsupported_schemes(self.tensors.stored)
        foreign.refuse_unread_floats(self.tensors.stored, "it is stored as a plain tensor")
        foreign.refuse_unknown_parts(self.tensors.stored, self.layers, foreign.enclosing_modules)

    def __getitem__(self, name: str) -> QuantizedWeight:
        return self.read(name, self._device)

    def __contains__(self, name: object) -> bool:
        return name in self.layers

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return (
            f"<{self.format} checkpoint in {self.folder}: {len(self)} quantized layers, "
            f"{len(self.tensors)} other tensors>"
        )


def load(
    path: str | os.PathLike[str],
    *,
    device: object = "auto",
    subfolder: str | None = None,
    filename: str | None = None,
    revision: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    token: str | bool | None = None,
    local_files_only: bool = False,
) -> Checkpoint:
    """Opens a quantized checkpoint: ours, or one of the formats in docs/checkpoints.md.

    `path` is a file, a folder or a Hugging Face model's name. `subfolder` and `filename` choose
    among the models in it, and the remaining options are those of `huggingface_hub`.
    Only headers are read here, and checked against the config. A look-up reads its layer.
    """
    place = device_name(resolve_device(device))
    location = locate(
        path,
        subfolder,
        filename,
        revision=revision,
        cache_dir=cache_dir,
        token=token,
        local_files_only=local_files_only,
    )
    if location.container == "gguf":
        contents = gguf_models.read(location.entry)
    elif location.container == "onnx":
        contents = onnx_models.read(location.entry)
    else:
        contents = safetensors_models.read(location)
    return Checkpoint(location, contents, place)
