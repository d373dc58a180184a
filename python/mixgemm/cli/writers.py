"""The formats that `--to` names. Each entry takes the source, and gives a way to open a writer."""

import warnings
from collections.abc import Callable
from functools import partial

from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.compressed_tensors_writer import CompressedTensorsWriter
from mixgemm.checkpoints.rewrite import OpenWriter
from mixgemm.checkpoints.writer import CheckpointWriter
from mixgemm.cli.roles import can_ask_transformers, has_conv1d


def _compressed_tensors(source: Checkpoint) -> OpenWriter:
    if has_conv1d(source):
        warnings.warn(
            "transformers cannot load this model's Conv1D layers from compressed-tensors, and "
            "would leave them random; use the folder with vLLM or mixgemm",
            stacklevel=2,
        )
    if not can_ask_transformers(source):
        return CompressedTensorsWriter
    from mixgemm.torch.skeleton import names_in_model

    return partial(CompressedTensorsWriter, aliases=names_in_model(source))


WRITERS: dict[str, Callable[[Checkpoint], OpenWriter]] = {
    "mixgemm": lambda _: CheckpointWriter,
    "compressed-tensors": _compressed_tensors,
}
