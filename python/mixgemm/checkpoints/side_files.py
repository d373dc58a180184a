"""The files that describe a model apart from its weights: configs, tokenizer and its own code."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from mixgemm.checkpoints.json_files import read_json

ADAPTER_CONFIG = "adapter_config.json"  # transformers applies an adapter that lies beside a model.
_TEMPLATE_FOLDER = "additional_chat_templates"
# These may name the model's own classes, under "auto_map".
_CONFIGS = (
    "config.json",
    "tokenizer_config.json",
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
)
_PATTERNS = (
    *_CONFIGS,
    "generation_config.json",
    "audio_tokenizer_config.json",
    "gguf_metadata.json",
    "chat_template.jinja",
    "chat_template.json",
    f"{_TEMPLATE_FOLDER}/*.jinja",
    # The vocabularies of transformers' tokenizers, tiktoken and Mistral.
    *"""
    tokenizer.json special_tokens_map.json added_tokens.json normalizer.json tekken.json
    vocab.json vocab.txt merges.txt bpe.codes dict.txt vocab-src.json vocab-tgt.json
    entity_vocab.json target_vocab.json word_shape.json word_pronunciation.json emoji.json
    byte_maps.json *tokenizer.model tokenizer.model.v[0-9]* spiece.model sentencepiece.model
    sentencepiece.bpe.model spm.model spm_char.model source.spm target.spm prophetnet.tokenizer
    tiktoken.model *.tiktoken
    """.split(),  # noqa: SIM905
)
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.(\w*)\s+import\s+([\w, ]*)", re.MULTILINE)


def is_side_file(name: str) -> bool:
    """Whether a path relative to the model's folder is a known config or tokenizer file."""
    return not name.startswith(".") and any(
        fnmatchcase(name.lower(), pattern) and name.count("/") == pattern.count("/")
        for pattern in _PATTERNS
    )


def side_files(folder: Path) -> list[Path]:
    files = sorted([*folder.iterdir(), *folder.glob(f"{_TEMPLATE_FOLDER}/*")])
    return [f for f in files if is_side_file(f.relative_to(folder).as_posix()) and f.is_file()]


def code_files(folder: Path) -> list[Path]:
    """The modules that the configs name, and those beside them that they import."""
    pending, found = list(_named_modules(folder)), []
    while pending:
        module = pending.pop()
        file = folder / f"{module}.py"
        if module.isidentifier() and file not in found and file.is_file():
            found.append(file)
            for source, names in _RELATIVE_IMPORT.findall(file.read_bytes()):
                pending += re.findall(r"\w+", (source or names).decode())
    return found


def _named_modules(folder: Path) -> Iterator[str]:
    for name in _CONFIGS:
        if (folder / name).is_file():
            classes = read_json(folder / name).get("auto_map")
            yield from re.findall(r"'(\w+)\.\w+'", repr(classes))  # Each is "module.Class".
