"""Writing checkpoints in our own format, so that a reader sees the old one or the new one."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from mixgemm.arrays import Array, HostArray, framework_of
from mixgemm.checkpoints import mixgemm_format
from mixgemm.checkpoints.config import SETTINGS_FILES, read_model_config
from mixgemm.checkpoints.shards import DTYPES, INDEX_FILE, SINGLE_FILE
from mixgemm.weights.weight import QuantizedWeight

DEFAULT_SHARD_BYTES = 500_000_000

_SHARD_PATTERN = "model-*-of-*.safetensors"


class CheckpointWriter:
    """A context manager that holds one shard in memory, and publishes all of them on exit.

    A path ending in .safetensors becomes that one file; any other becomes a folder, with `config`
    as its config.json and with whatever the caller has put in `staging`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        config: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        shard_bytes: int = DEFAULT_SHARD_BYTES,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        named_as_file = self.path.suffix.lower() == ".safetensors" and not self.path.is_dir()
        self.is_file = named_as_file or self.path.is_file()
        self._config, self._overwrite, self._shard_bytes = config, overwrite, shard_bytes
        self._check_vacant()
        # A rename is atomic only within a file system, and the folder may be a mount point.
        beside = self.path if self.path.is_dir() else self.path.parent
        self._token = secrets.token_hex(4)
        self.staging = beside / f".mixgemm-{self._token}.partial"
        self._shards: list[Path] = []
        self._shard_of: dict[str, int] = {}
        self._total_bytes = 0
        self._pending: dict[str, HostArray] = {}
        self._pending_layers: dict[str, Any] = {}

    def __enter__(self) -> "CheckpointWriter":
        self.staging.mkdir(parents=True)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self._publish()
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    def add_weight(self, name: str, weight: QuantizedWeight) -> None:
        _check_name(name)
        if not isinstance(weight, QuantizedWeight):
            raise TypeError(
                f"weights[{name!r}] is a {type(weight).__name__}; pass a QuantizedWeight, "
                "and plain arrays in tensors="
            )
        description, tensors = mixgemm_format.encode(name, weight.to_codes())
        self._add(tensors)
        self._pending_layers[name] = description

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

    def _write_shard(self) -> None:
        shard = self.staging / f".shard-{len(self._shards)}"
        try:
            safetensors.numpy.save_file(
                self._pending, shard, mixgemm_format.metadata(self._pending_layers)
            )
        except safetensors.SafetensorError as error:
            raise OSError(f"{self.path}: could not be written: {error}") from error
        shard.chmod(self.staging.stat().st_mode & 0o666)  # The library ignores the umask.
        self._shards.append(shard)
        self._pending, self._pending_layers = {}, {}

    def _check_vacant(self) -> None:
        if self.path.is_dir():
            taken = any(entry.suffix != ".partial" for entry in self.path.iterdir())
        else:
            taken = self.path.exists()
        if taken and not self._overwrite:
            raise FileExistsError(
                f"{self.path} already exists; pass overwrite=True (or --overwrite) to replace it"
            )

    def _publish(self) -> None:
        if self._pending or not self._shards:
            self._write_shard()
        self._check_vacant()
        if self.is_file:
            _flush(self._shards[0])
            self._shards[0].replace(self.path)
            return
        weight_files = self._name_shards()
        self._stage_config()
        for file in self.staging.iterdir():
            _flush(file)
        if self.path.is_dir():
            self._replace_in_folder(weight_files)
        else:
            self.staging.rename(self.path)

    def _name_shards(self) -> list[str]:
        """Gives the shards their names and an index. Readers start from the last file listed."""
        count = len(self._shards)
        names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        if any((self.path / name).exists() for name in names):  # The old index still needs those.
            names = [name.replace("model-", f"model-{self._token}-") for name in names]
        if count == 1:
            names = [SINGLE_FILE]
        for shard, name in zip(self._shards, names, strict=True):
            shard.rename(self.staging / name)
        if count == 1:
            return names
        weight_map = {tensor: names[shard] for tensor, shard in self._shard_of.items()}
        index = {"metadata": {"total_size": self._total_bytes}, "weight_map": weight_map}
        write_json(self.staging / INDEX_FILE, index)
        return [*names, INDEX_FILE]

    def _stage_config(self) -> None:
        config = self._config
        if config is None and self.path.is_dir():
            config = read_model_config(self.path) or None
        if config is not None:
            kept = {key: value for key, value in config.items() if key != "compression_config"}
            kept["quantization_config"] = mixgemm_format.QUANTIZATION_CONFIG
            write_json(self.staging / "config.json", kept)

    def _replace_in_folder(self, weight_files: list[str]) -> None:
        """Leaves unrelated files alone. The weights switch in one step: when the last of
        `weight_files` arrives or, if that is an index, when the single file that outranks it goes.
        """
        old_shards = [shard.name for shard in self.path.glob(_SHARD_PATTERN)]
        for name in weight_files:
            (self.staging / name).replace(self.path / name)
        for name in (SINGLE_FILE, INDEX_FILE, *SETTINGS_FILES, *old_shards):
            if name not in weight_files:
                (self.path / name).unlink(missing_ok=True)
        shutil.copytree(self.staging, self.path, copy_function=os.replace, dirs_exist_ok=True)


def write_json(file: Path, value: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"names of weights and tensors must be strings, got {name!r}")
    if name == "__metadata__":
        raise ValueError("the name '__metadata__' is reserved by safetensors; choose another")


def _flush(file: Path) -> None:
    """Without this, a power cut could keep the rename and lose the data."""
    if file.is_file():
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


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
