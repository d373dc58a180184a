"""Copying a checkpoint into a format that we write, a shard at a time."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.json_files import write_json
from mixgemm.checkpoints.shards import INDEX_FILE, model_name, read_index
from mixgemm.checkpoints.side_files import ADAPTER_CONFIG
from mixgemm.checkpoints.stored import Layer, StoredTensor
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.weights.weight import QuantizedWeight

# Gives the named layers that are to replace a plain tensor, or none to keep the tensor.
Quantizer = Callable[[StoredTensor], dict[str, QuantizedWeight]]
OpenWriter = Callable[..., CheckpointWriter]


def rewrite(
    source: Checkpoint,
    destination: Path,
    *,
    overwrite: bool,
    open_writer: OpenWriter,
    quantizer: Quantizer | None = None,
) -> None:
    _check_source_survives(source, destination.expanduser())
    _check_is_whole(source)
    if destination.suffix.lower() in (".gguf", ".onnx") and not destination.exists():
        raise ValueError(f"{destination}: mixgemm writes only safetensors; name a folder")
    # Scales of activations lose their meaning with the config that called for them.
    dropped = {
        f"{layer.stack}_{part}" if layer.stack else f"{name}.{part}"
        for name, layer in source.layers.items()
        for part in layer.companions
        if part != "bias"
    }
    tensors = {name: t for name, t in source.tensors.stored.items() if name not in dropped}
    work: list[tuple[Path, str, Layer | StoredTensor]] = [
        *((layer.parts[0].file, name, layer) for name, layer in source.layers.items()),
        *((tensor.file, name, tensor) for name, tensor in tensors.items()),
    ]
    work.sort(key=lambda entry: entry[0])
    total = sum(stored.nbytes for *_, stored in work)
    with (
        open_writer(destination, config=_config_of(source), overwrite=overwrite) as writer,
        tqdm(total=total, unit="B", unit_scale=True, leave=False) as progress,
    ):
        _copy_side_files(source, writer)
        current_file = None
        for file, name, stored in work:
            if file != current_file and source.format != "onnx":  # Its files are not shards.
                writer.end_shard()
            current_file = file
            if not isinstance(stored, StoredTensor):
                writer.add_weight(name, source.read(name, "cpu"))
            elif quantizer and (layers := quantizer(stored)):
                for layer, weight in layers.items():
                    writer.add_weight(layer, weight)
            else:
                writer.add_tensor(name, stored.view())
            progress.update(stored.nbytes)


def _check_source_survives(source: Checkpoint, destination: Path) -> None:
    """One file can stand in for the source only if it is all of the source, config included."""
    is_part = destination.is_file() and any(map(destination.samefile, source.files))
    is_lone_file = len(source.files) == 1 and source.format in ("float", "mixgemm")
    if is_part and (source.config or not is_lone_file):
        raise ValueError(
            f"{destination} belongs to the source, which replacing it would destroy; "
            "name a folder or a new file"
        )


def _check_is_whole(source: Checkpoint) -> None:
    """One shard would pass for the model, and in place it would replace all the others."""
    if len(source.files) == 1 and source.config and source.format != "gguf":
        file, index = source.files[0], source.folder / INDEX_FILE
        listed = set(read_index(index).values()) if index.is_file() else set()
        is_numbered = model_name(file) != file.name and not file.stem.endswith("-of-00001")
        if listed > {file} or is_numbered:
            raise ValueError(f"{file} is one shard of a model; name its folder")


def _config_of(source: Checkpoint) -> dict[str, Any]:
    """Without a type in the config, transformers would run the model in that of the new scales."""
    config = source.config
    is_typed = config.get("dtype") or config.get("torch_dtype")
    if is_typed or "architectures" not in config or not source.float_type:
        return config
    return config | {"dtype": source.float_type}


def _copy_side_files(source: Checkpoint, writer: CheckpointWriter) -> None:
    if writer.is_file:
        return
    writer.copy_side_files(source.folder)
    if source.config and (source.folder / ADAPTER_CONFIG).is_file():
        warnings.warn(
            f"{source.folder}: the PEFT adapter there is left out; add it with load_adapter",
            stacklevel=2,
        )
    if metadata := source.container_metadata():  # A GGUF file's config and tokenizer.
        write_json(writer.staging / f"{source.format}_metadata.json", metadata)
