"""From what the user names (a file, a folder or a hub model) to the file that holds the weights."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from mixgemm.checkpoints import hub
from mixgemm.checkpoints.config import SETTINGS_FILES
from mixgemm.checkpoints.json_files import find_file
from mixgemm.checkpoints.messages import file_error
from mixgemm.checkpoints.shards import (
    INDEX_FILE,
    SINGLE_FILE,
    is_index,
    is_safetensors,
    is_shard,
    model_name,
)
from mixgemm.checkpoints.side_files import is_side_file
from mixgemm.checkpoints.swap import finish_interrupted_save

Container = Literal["safetensors", "gguf", "onnx"]

_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_NO_PICKLES = "may be a pickle, which can run code and is never loaded; convert it to safetensors"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_ONNX_FOLDER = "onnx"


@dataclass(frozen=True)
class Location:
    container: Container
    entry: Path  # A file, a shard index, or a folder of shards without one.

    @property
    def folder(self) -> Path:
        """Where the config and the tokenizer are."""
        # Links stay unresolved: in a hub cache they lead away from the config, to bare hashes.
        folder = self.entry if self.entry.is_dir() else self.entry.parent
        in_repository = self.container == "onnx" and folder.name == _ONNX_FOLDER
        return folder.parent if in_repository and not find_file(folder, "config.json") else folder


def locate(
    source: str | os.PathLike[str],
    subfolder: str | None = None,
    filename: str | None = None,
    **hub_options: Any,
) -> Location:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"path must be a file, a folder or a model's name, got {source!r:.60}")
    path = Path(source).expanduser()
    names_file = path.suffix.lower() in (".safetensors", ".onnx", ".gguf", ".json")
    is_name = isinstance(source, str) and _HUB_NAME.fullmatch(source) and not names_file
    if is_name and not path.exists():
        return _on_hub(str(source), subfolder or "", filename, hub_options)
    return _on_disk(path / (subfolder or "") / (filename or ""))


def _on_disk(path: Path) -> Location:
    finish_interrupted_save(path if path.is_dir() else path.parent)
    is_config = path.name.lower() in ("config.json", *SETTINGS_FILES) and path.is_file()
    if path.is_dir() or is_config:
        folder = path.parent if is_config else path
        files = [*folder.iterdir(), *folder.glob(f"{_ONNX_FOLDER}/*.onnx")]
        return _among([file.relative_to(folder) for file in files], folder)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file or folder")
    return _in_file(path)


def _on_hub(name: str, subfolder: str, filename: str | None, options: dict[str, Any]) -> Location:
    prefix = PurePosixPath(subfolder)

    def inside(listing: list[str]) -> list[Path]:
        files = map(PurePosixPath, listing)
        return [Path(file.relative_to(prefix)) for file in files if file.is_relative_to(prefix)]

    def select(listing: list[str]) -> list[str]:
        files = inside(listing)
        weights = [Path(filename)] if filename else _choose(files, name)
        wanted = [(prefix / file).as_posix() for file in _with_companions(weights, files)]
        in_onnx_folder = prefix.name == _ONNX_FOLDER  # Its config may be one level up.
        return wanted + [file for file in listing if in_onnx_folder and is_side_file(file)]

    try:
        snapshot, listing = hub.download(name, select, options)
    except ImportError as error:
        if "/" in name:
            raise
        raise FileNotFoundError(f"{name}: no such file or folder; as a hub name, {error}") from None
    if filename or listing is None:
        return _on_disk(snapshot / subfolder / (filename or ""))
    return _among(inside(listing), snapshot / subfolder)


def _with_companions(weights: list[Path], files: list[Path]) -> list[Path]:
    """The files that reading or converting `weights` can need."""
    first = weights[0]

    def is_needed(file: Path) -> bool:
        if len(file.parts) == 1 and file.suffix == ".py":
            return True
        if file.parent == first.parent and (
            model_name(file) == model_name(first)  # The other shards or parts.
            or file.name.startswith(first.name)  # ONNX's external data.
            or (is_index(first) and is_shard(file) and not _is_second_copy(file))
        ):
            return True
        name = file.name if file.parent == first.parent else file.as_posix()
        return is_side_file(name) or name.lower() in SETTINGS_FILES

    return [file for file in files if file in weights or is_needed(file)]


def _is_second_copy(file: Path) -> bool:
    """Mistral's repositories hold their weights twice."""
    return file.name.startswith("consolidated")


def _among(files: list[Path], folder: Path) -> Location:
    first = _choose(files, folder)[0]
    if is_shard(first) and first.name != SINGLE_FILE:
        return Location("safetensors", folder)
    return _in_file(folder / first)


def _choose(files: list[Path], source: object) -> list[Path]:
    """The files of the one model that a folder holds, given their relative paths."""
    chosen = _candidates(sorted(file for file in files if not file.name.startswith(".")))
    if not chosen:
        raise file_error(source, "found no safetensors, ONNX or GGUF file")
    if chosen[0].suffix.lower() in _PICKLE_SUFFIXES:
        raise file_error(source, f"{chosen[0].name} {_NO_PICKLES}")
    if len(set(map(model_name, chosen))) > 1 and not is_shard(chosen[0]):
        names = ", ".join(file.as_posix() for file in chosen)
        raise file_error(
            source, f"found several models ({names}); name one with filename= (or --filename)"
        )
    return chosen


def _candidates(files: list[Path]) -> list[Path]:
    """The files of the first kind present, in the order in which transformers prefers them."""
    top = [file for file in files if len(file.parts) == 1]
    nested = [file for file in files if file.parent == Path(_ONNX_FOLDER)]
    kinds = (
        [file for file in top if file.name in (SINGLE_FILE, INDEX_FILE)][:1],
        [file for file in top if is_index(file)],
        [file for file in top if is_shard(file) and not _is_second_copy(file)],
        [file for file in top if is_shard(file)],
        [file for file in top if file.suffix.lower() == ".gguf"] + _onnx_models(top),
        _onnx_models(nested),
        [file for file in top if file.suffix.lower() in _PICKLE_SUFFIXES][:1],
    )
    return next((kind for kind in kinds if kind), [])


def _onnx_models(files: list[Path]) -> list[Path]:
    """Repositories hold one export for each precision, and only the 4-bit ones have MatMulNBits."""
    models = [file for file in files if file.suffix.lower() == ".onnx"]
    plain_q4 = [file for file in models if file.stem.endswith("_q4")]
    return plain_q4 or [file for file in models if re.search("q4|int4", file.stem)] or models


def _in_file(file: Path) -> Location:
    return Location("safetensors" if is_index(file) else _container_of(file), file)


def _container_of(file: Path) -> Container:
    with file.open("rb") as stream:
        start = stream.read(64)
    suffix = file.suffix.lower()
    if start.startswith(b"version https://git-lfs"):
        raise file_error(file, "this is a Git LFS pointer; fetch the weights with git lfs pull")
    if suffix == ".gguf" or start.startswith(b"GGUF"):
        return "gguf"
    if suffix == ".onnx":
        return "onnx"
    if is_safetensors(file):
        return "safetensors"
    if suffix in _PICKLE_SUFFIXES:
        raise file_error(file, f"this {_NO_PICKLES}")
    raise file_error(file, "not a safetensors, ONNX or GGUF file")
