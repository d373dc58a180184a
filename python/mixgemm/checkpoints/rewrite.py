"""Copying a checkpoint into a format that we write, a shard at a time."""

import warnings
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.compressed_tensors_writer import CompressedTensorsWriter
from mixgemm.checkpoints.config import write_json
from mixgemm.checkpoints.stored import Layer, StoredTensor
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.weights.weight import QuantizedWeight

# Gives the named layers that are to replace a plain tensor, or none to keep the tensor.
Quantizer = Callable[[StoredTensor], dict[str, QuantizedWeight]]

WRITERS = {"mixgemm": CheckpointWriter, "compressed-tensors": CompressedTensorsWriter}


def rewrite(
    source: Checkpoint,
    destination: Path,
    *,
    overwrite: bool,
    to: str = "mixgemm",
    quantizer: Quantizer | None = None,
) -> None:
    _check_source_survives(source, destination.expanduser())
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
        WRITERS[to](destination, config=source.config, overwrite=overwrite) as writer,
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


def _copy_side_files(source: Checkpoint, writer: CheckpointWriter) -> None:
    if writer.is_file:
        if source.config:
            warnings.warn(
                f"{writer.path.name} holds only the weights; name a folder to keep the config too",
                stacklevel=2,
            )
        return
    writer.copy_side_files(source.folder)
    if metadata := source.container_metadata():  # A GGUF file's config and tokenizer.
        write_json(writer.staging / f"{source.format}_metadata.json", metadata)
