"""Writing checkpoints in our own format, all or nothing."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from mixgemm.arrays import Array, HostArray, framework_of
from mixgemm.checkpoints import mixgemm_format
from mixgemm.checkpoints.destination import Destination
from mixgemm.checkpoints.json_files import write_json
from mixgemm.checkpoints.mixgemm_layers import encode_layer
from mixgemm.checkpoints.shards import DTYPES, INDEX_FILE, SINGLE_FILE
from mixgemm.checkpoints.side_files import code_files, side_files
from mixgemm.weights.weight import QuantizedWeight

DEFAULT_SHARD_BYTES = 500_000_000


class CheckpointWriter:
    """A context manager that holds one shard in memory, and publishes all of them on exit.

    A path ending in .safetensors becomes that one file; any other becomes a folder, with `config`
    as its config.json and with whatever the caller has put in `staging`. Without a `config`, the
    folder keeps its own.
    """

    staging: Path

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        config: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        shard_bytes: int = DEFAULT_SHARD_BYTES,
    ) -> None:
        self._destination = Destination(Path(path).expanduser().absolute(), overwrite, config)
        self.path, self.is_file = self._destination.path, self._destination.is_file
        self._shard_bytes = shard_bytes
        self._shards: list[Path] = []
        self._shard_of: dict[str, int] = {}
        self._total_bytes = 0
        self._pending: dict[str, HostArray] = {}
        self._pending_layers: dict[str, Any] = {}
        self._version = 1
        self._cleanup = ExitStack()

    def __enter__(self) -> "CheckpointWriter":
        self.staging = self._cleanup.enter_context(self._destination.draft())
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._cleanup:
            if error_type is None:
                self._publish()

    def copy_side_files(self, folder: Path) -> None:
        """Takes a model's tokenizer, code and such from `folder`, in place of the destination's."""
        self._destination.replaces_side_files = True
        for file in (*side_files(folder), *code_files(folder)):
            if file.name.lower() != "config.json":
                copy = self.staging / file.relative_to(folder)
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(file, copy)

    def add_weight(self, name: str, weight: QuantizedWeight) -> None:
        _check_name(name)
        if not isinstance(weight, QuantizedWeight):
            raise TypeError(
                f"weights[{name!r}] is a {type(weight).__name__}; pass a QuantizedWeight, "
                "and plain arrays in tensors="
            )
        description, tensors = encode_layer(name, weight)
        self._add(tensors)
        self._pending_layers[name] = description
        self._version = max(self._version, mixgemm_format.version_of({name: description}))

    def add_tensor(self, name: str, tensor: Array) -> None:
        _check_name(name)
        array = framework_of(tensor, f"tensors[{name!r}]").to_numpy(tensor)
        if array.dtype.newbyteorder("=") not in DTYPES.values():
            raise TypeError(f"tensor {name!r} has type {array.dtype}, which safetensors lacks")
        self._add({name: array})

    def end_shard(self) -> None:
        """Writes what has been added so far; a single file cannot be written in parts."""
        if self._pending and not self.is_file:
            self._write_shard()

    def _add(self, tensors: Mapping[str, HostArray]) -> None:
        size = sum(array.nbytes for array in tensors.values())
        if size + sum(array.nbytes for array in self._pending.values()) > self._shard_bytes:
            self.end_shard()
        for name, array in tensors.items():
            if name in self._shard_of:
                raise ValueError(f"the name {name!r} is taken by another tensor or part of a layer")
            self._shard_of[name] = len(self._shards)
            # safetensors writes an array's memory as it lies, whatever the strides.
            self._pending[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        self._total_bytes += size

    def _metadata(self) -> dict[str, str]:
        return mixgemm_format.metadata(self._pending_layers)

    def _quantization_config(self) -> dict[str, Any]:
        return mixgemm_format.quantization_config(self._version)

    def _write_shard(self) -> None:
        shard = self.staging / f".shard-{len(self._shards)}"
        try:
            safetensors.numpy.save_file(self._pending, shard, self._metadata())
        except safetensors.SafetensorError as error:
            raise OSError(f"{self.path}: could not be written: {error}") from error
        shard.chmod(self.staging.stat().st_mode & 0o666)  # The library ignores the umask.
        self._shards.append(shard)
        self._pending, self._pending_layers = {}, {}

    def _publish(self) -> None:
        if self._pending or not self._shards:
            self._write_shard()
        if self.is_file:
            self._destination.publish_file(self._shards[0])
        else:
            self._name_shards()
            self._destination.publish_folder(self.staging, self._quantization_config())

    def _name_shards(self) -> None:
        """Gives the shards transformers' names, and an index if there are several."""
        count = len(self._shards)
        if count == 1:
            self._shards[0].rename(self.staging / SINGLE_FILE)
            return
        names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        for shard, name in zip(self._shards, names, strict=True):
            shard.rename(self.staging / name)
        weight_map = {tensor: names[shard] for tensor, shard in self._shard_of.items()}
        index = {"metadata": {"total_size": self._total_bytes}, "weight_map": weight_map}
        write_json(self.staging / INDEX_FILE, index)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"names of weights and tensors must be strings, got {name!r}")
    if name == "__metadata__":
        raise ValueError("the name '__metadata__' is reserved by safetensors; choose another")


def save(
    path: str | os.PathLike[str],
    weights: Mapping[str, QuantizedWeight],
    *,
    tensors: Mapping[str, Array] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes quantized layers and plain tensors atomically, in a form that any device can load.

    A path ending in .safetensors becomes one file, and any other a folder of shards.
    """
    tensors = {} if tensors is None else tensors
    for argument, value in (("weights", weights), ("tensors", tensors)):
        if not isinstance(value, Mapping):
            raise TypeError(f"{argument} is a {type(value).__name__}; pass a mapping from names")
    with CheckpointWriter(path, overwrite=overwrite) as writer:
        for name, weight in weights.items():
            writer.add_weight(name, weight)
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor)
