"""Agreeing with transformers on a checkpoint's files and on its model's class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import transformers

from mixgemm.checkpoints.checkpoint import Checkpoint, load
from mixgemm.checkpoints.shards import is_index, read_index

# For a config that names no known class: each Auto class and its table, in order of preference.
_ENCODER_DECODERS = {
    "AutoModelForSeq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "AutoModelForSpeechSeq2Seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING",
}
_OTHERS = {
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "AutoModelForImageTextToText": "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING",
}
_provided: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)


def entry_of(files: Sequence[Path]) -> Path:
    """The index that lists these weight files, or else the first of them."""
    if len(files) > 1:
        for index in filter(is_index, sorted(files[0].parent.iterdir())):
            if files[0] in read_index(index).values():
                return index
    return files[0]


@contextmanager
def providing(checkpoint: Checkpoint) -> Iterator[None]:
    """Hands the quantizer an open checkpoint, which transformers has no option for."""
    token = _provided.set(checkpoint)
    try:
        yield
    finally:
        _provided.reset(token)


def checkpoint_of(files: Sequence[str]) -> Checkpoint | None:
    """The checkpoint in the files that transformers chose; None unless they are safetensors."""
    if (provided := _provided.get()) is not None:
        return provided
    if not files or not str(files[0]).endswith(".safetensors"):
        return None
    return load(entry_of([Path(file) for file in files]), device="cpu")


def model_class(config: Any, trust_remote_code: bool | None) -> Any:
    """The class that the checkpoint was saved from, or the Auto class that will find it."""
    names = config.architectures or []
    for auto, target in (getattr(config, "auto_map", None) or {}).items():
        is_named = isinstance(target, str) and target.rpartition(".")[2] in names
        if trust_remote_code and is_named and auto.startswith("AutoModel"):
            # Many repositories list one class under both AutoModel and a more specific name.
            same = [name for name, other in config.auto_map.items() if other == target]
            return getattr(transformers, max(same, key=len))
    for name in names:
        named = getattr(transformers, name, None)
        if getattr(named, "config_class", None) is type(config):
            return named
    tables = (_ENCODER_DECODERS if getattr(config, "is_encoder_decoder", False) else {}) | _OTHERS
    for auto, table in tables.items():
        if type(config) in getattr(transformers, table) or auto in getattr(config, "auto_map", ()):
            return getattr(transformers, auto)
    return transformers.AutoModel
