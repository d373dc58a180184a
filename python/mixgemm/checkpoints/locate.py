"""From what the user names (a file, a folder or a hub model) to the file that holds the weights."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mixgemm.checkpoints.config import SETTINGS_FILES
from mixgemm.checkpoints.optional import require
from mixgemm.checkpoints.shards import INDEX_FILE, SINGLE_FILE, is_index, is_shard

Container = Literal["safetensors", "gguf", "onnx"]

PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_SIDE_FILE_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".tiktoken")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_UNWANTED = ["*/*", "consolidated*"]  # Where hub models keep second copies of their weights.
_NO_PICKLES = "may be a pickle, which can run code and is never loaded; convert it to safetensors"


@dataclass(frozen=True)
class Location:
    container: Container
    entry: Path  # A file, a shard index, or a folder of shards without one.

    @property
    def folder(self) -> Path:
        # Links stay unresolved: in a hub cache they lead away from the config, to bare hashes.
        return self.entry if self.entry.is_dir() else self.entry.parent


def is_side_file(path: Path) -> bool:
    """Whether a file describes the model or its tokenizer, rather than its stored weights."""
    name = path.name.lower()
    about_weights = name in SETTINGS_FILES or name.endswith(".index.json")
    return name.endswith(_SIDE_FILE_SUFFIXES) and not about_weights and not name.startswith(".")


def _container_of(file: Path) -> Container:
    with file.open("rb") as stream:
        start = stream.read(64)
    suffix = file.suffix.lower()
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file}: this is a Git LFS pointer; fetch the weights with git lfs pull")
    if suffix == ".gguf" or start.startswith(b"GGUF"):
        return "gguf"
    if suffix == ".onnx":
        return "onnx"
    if suffix == ".safetensors" or start[8:10] == b'{"':
        return "safetensors"
    if suffix in PICKLE_SUFFIXES:
        raise ValueError(f"{file}: this {_NO_PICKLES}")
    raise ValueError(f"{file}: not a safetensors, ONNX or GGUF file")


def _in_file(file: Path) -> Location:
    return Location("safetensors" if is_index(file) else _container_of(file), file)


def _candidates(files: list[Path]) -> list[Path]:
    """The files of the first kind present, in the order in which transformers prefers them."""
    files = [file for file in files if not file.name.startswith(".")]
    kinds = (
        [file for file in files if file.name in (SINGLE_FILE, INDEX_FILE)][:1],
        [file for file in files if is_index(file)],
        [file for file in files if is_shard(file)],
        [file for file in files if file.suffix.lower() in (".gguf", ".onnx")],
        [file for file in files if file.suffix.lower() in PICKLE_SUFFIXES][:1],
    )
    return next((kind for kind in kinds if kind), [])


def _choose(files: list[Path], source: object) -> list[Path]:
    chosen = _candidates(sorted(files))
    if not chosen:
        raise ValueError(f"{source}: found no safetensors, ONNX or GGUF file")
    if chosen[0].suffix.lower() in PICKLE_SUFFIXES:
        raise ValueError(f"{source}: {chosen[0].name} {_NO_PICKLES}")
    models = {re.sub(r"-\d{5}-of-\d{5}", "", file.name) for file in chosen}
    if len(models) > 1 and not is_shard(chosen[0]):
        names = ", ".join(file.name for file in chosen)
        raise ValueError(f"{source}: found several models ({names}); load one by its path")
    return chosen


def _in_folder(folder: Path) -> Location:
    first = _choose(list(folder.iterdir()), folder)[0]
    if is_shard(first) and first.name != SINGLE_FILE:
        return Location("safetensors", folder)
    return _in_file(first)


def _download(name: str) -> Path:
    """Fetches a hub model's config, tokenizer and one copy of its weights, or finds them cached."""
    hub = require("huggingface_hub", "hub")
    described = [f"*{suffix}" for suffix in _SIDE_FILE_SUFFIXES]

    def fetch(patterns: list[str]) -> Path:
        try:
            return Path(
                hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=_UNWANTED)
            )
        except Exception as error:  # The client's errors share no base class.
            reason = str(error).strip().partition("\n")[0]
            raise FileNotFoundError(
                f"{name}: no such file or folder, and the Hugging Face hub gave: {reason}"
            ) from error

    folder = fetch([*described, "*.safetensors"])
    if any(map(is_shard, folder.iterdir())):
        return folder
    try:
        files = [Path(file) for file in hub.list_repo_files(name) if "/" not in file]
    except Exception:  # Offline, what the cache holds is all there is.
        return folder
    return fetch([f"{file.name}*" for file in _choose(files, name)])  # ONNX's external data too.


def locate(source: str | os.PathLike[str]) -> Location:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"path must be a file, a folder or a model's name, got {source!r:.60}")
    path = Path(source).expanduser()
    if path.is_dir():
        return _in_folder(path)
    if path.is_file():
        is_config = path.name.lower() in ("config.json", *SETTINGS_FILES)
        return _in_folder(path.parent) if is_config else _in_file(path)
    names_file = path.suffix.lower() in (".safetensors", ".onnx", ".gguf", ".json")
    if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not names_file:
        return _in_folder(_download(source))
    raise FileNotFoundError(f"{path}: no such file or folder")
