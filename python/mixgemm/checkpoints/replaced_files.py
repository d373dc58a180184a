"""What a save may replace: the files of the checkpoint that is already there, and no others."""

import filecmp
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mixgemm.checkpoints.config import SETTINGS_FILES
from mixgemm.checkpoints.foreign import is_quantized_part
from mixgemm.checkpoints.json_files import find_file, read_model_config
from mixgemm.checkpoints.mixgemm_format import is_native
from mixgemm.checkpoints.shards import (
    INDEX_FILE,
    SINGLE_FILE,
    is_index,
    is_shard,
    model_name,
    open_shard,
    read_index,
)
from mixgemm.checkpoints.swap import files_under

# The first release put a random token in the names of some shards.
_NUMBERED_SHARD = re.compile(r"model-([0-9a-f]{8}-)?\d+-of-\d+\.safetensors")
_PICKLED_WEIGHTS = re.compile(r"(gptq|pytorch)_model.*\.bin")
_SIZES = ("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")


def weight_files(folder: Path) -> list[Path]:
    """The weights of the checkpoint in `folder`, which a save there replaces."""
    files = sorted(file for file in folder.iterdir() if not file.is_dir())
    listed: set[Path] = set()
    with suppress(OSError, ValueError):  # An index that is absent or damaged lists nothing.
        listed = set(filter(is_shard, read_index(folder / INDEX_FILE).values()))
    usual = [
        file
        for file in files
        if file.name in (SINGLE_FILE, INDEX_FILE)
        or _NUMBERED_SHARD.fullmatch(file.name)
        or file in listed
    ]
    # Other tools' weights, such as AutoGPTQ's, cannot be read without the folder's settings.
    has_settings = settings_files(folder) or _has_foreign_settings(old_config(folder))
    others = [f for f in files if has_settings and f not in usual and _needs_settings(f)]
    models = set(map(model_name, others))
    if others and (usual or len(models) > 1 or not is_shard(others[0])):
        raise FileExistsError(
            f"{folder}: {others[0].name!r} needs the quantization settings that this save would "
            "replace; move it away, or name another folder"
        )
    return usual or [file for file in files if model_name(file) in models]


def old_config(folder: Path) -> dict[str, Any]:
    try:
        return read_model_config(folder)
    except ValueError:  # A damaged checkpoint can be replaced too.
        return {}


def settings_files(folder: Path) -> list[Path]:
    found = (find_file(folder, name) for name in SETTINGS_FILES)
    return [file for file in found if file]


def is_another_model(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether two configs disagree on the architecture or on one of its main sizes."""
    if any(old[key] != new[key] for key in _SIZES if key in old and key in new):
        return True
    old_text, new_text = old.get("text_config"), new.get("text_config")
    are_nested = isinstance(old_text, Mapping) and isinstance(new_text, Mapping)
    return are_nested and is_another_model(old["text_config"], new["text_config"])


def drop_unchanged(staging: Path, folder: Path) -> None:
    """Leaves in place each side file that the save would replace with the same bytes."""
    for name in files_under(staging):
        comparable = not is_shard(name) and not is_index(name) and (folder / name).is_file()
        if comparable and filecmp.cmp(staging / name, folder / name, shallow=False):
            (staging / name).unlink()


def keep_modes(staging: Path, folder: Path, old_weights: list[Path]) -> None:
    """Gives each file the mode of the one that it replaces. Shards may have changed their names."""
    for name in files_under(staging):
        earlier = [folder / name]
        if is_shard(name) or is_index(name):
            earlier += filter(is_shard, old_weights)
        if model := next(filter(Path.is_file, earlier), None):
            shutil.copymode(model, staging / name)


def _has_foreign_settings(config: Mapping[str, Any]) -> bool:
    inner = config.get("text_config")
    settings = config.get("quantization_config") or config.get("compression_config")
    if isinstance(settings, dict):
        return settings.get("quant_method") != "mixgemm"
    return isinstance(inner, dict) and _has_foreign_settings(inner)


def _needs_settings(file: Path) -> bool:
    if not is_shard(file):
        return bool(_PICKLED_WEIGHTS.fullmatch(file.name))
    try:
        shard = open_shard(file)
    except (OSError, ValueError):  # It is unreadable as it is.
        return False
    return not is_native(shard) and any(map(is_quantized_part, shard.tensors.values()))
