"""A GGUF file's tokenizer, and what transformers needs in order to build its model."""

import copy
import importlib.metadata
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
)

from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.gguf_header import read_header
from mixgemm.checkpoints.gguf_models import first_part
from mixgemm.checkpoints.optional import require
from mixgemm.torch.gguf.architectures import architecture_of
from mixgemm.torch.gguf.config import read_config
from mixgemm.torch.gguf.tensors import as_transformers_stores

# Files name one token that ends a text, but chat models end a turn with one of these.
_ENDS_OF_TURNS = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>")
_HUB_ACCESS = ("cache_dir", "token", "local_files_only")


def prepare(checkpoint: Checkpoint, options: dict[str, Any]) -> tuple[Checkpoint, Any, Any]:
    """The checkpoint under transformers' names, the config, and the options for the model."""
    _name_gguf_version()
    metadata = checkpoint.container_metadata()
    architecture = architecture_of(metadata, checkpoint.files[0])
    given = options.pop("config", None)
    if given is None:
        given = AutoConfig.for_model(**read_config(checkpoint, metadata, architecture))
    elif not isinstance(given, PreTrainedConfig):
        access = {key: options[key] for key in _HUB_ACCESS if key in options}
        given = AutoConfig.from_pretrained(given, **access)
    config = copy.deepcopy(given.get_text_config(decoder=True))
    vars(config).pop("quantization_config", None)
    model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    config.architectures = [model_class.__name__]  # An Auto class would ask for a folder.
    # A file has no type for its activations, and some models overflow float16.
    dtype = options.pop("dtype", None) or options.pop("torch_dtype", None) or "auto"
    config.update({key: options.pop(key) for key in list(options) if hasattr(config, key)})

    name = metadata["general.architecture"]
    checkpoint = as_transformers_stores(checkpoint, name, architecture, config)
    generation = GenerationConfig.from_model_config(config)  # type: ignore[no-untyped-call,unused-ignore]
    generation.eos_token_id = _final_tokens(metadata) or None
    needed = {
        "dtype": torch.bfloat16 if dtype == "auto" else dtype,
        "state_dict": {key: TORCH.wrap(values) for key, values in checkpoint.tensors.items()},
        "generation_config": generation,
    }
    return checkpoint, config, needed | options


def read_tokenizer(file: Path) -> Any:
    """transformers would prefer any tokenizer beside the file, so it is shown the file alone."""
    _name_gguf_version()
    first = first_part(file).absolute()
    metadata = read_header(first, with_text=True).metadata
    # Older releases of transformers skip this key. Its default is llama.cpp's.
    is_sentencepiece = metadata.get("tokenizer.ggml.model") == "llama"
    adds_bos = metadata.get("tokenizer.ggml.add_bos_token", is_sentencepiece)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file.name).symlink_to(first)
        return AutoTokenizer.from_pretrained(folder, gguf_file=file.name, add_bos_token=adds_bos)


def _name_gguf_version() -> None:
    """On Python 3.10, older releases of transformers look for this attribute, which gguf lacks."""
    vars(require("gguf", "gguf")).setdefault("__version__", importlib.metadata.version("gguf"))


def _final_tokens(metadata: Mapping[str, Any]) -> list[int]:
    named = [metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
    vocabulary = enumerate(metadata.get("tokenizer.ggml.tokens", ()))
    found = [index for index, token in vocabulary if token in _ENDS_OF_TURNS]
    return [token for token in dict.fromkeys(named + found) if token is not None]
