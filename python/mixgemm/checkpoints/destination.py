"""Where a save goes, and how its finished draft takes the place of what is there."""

import shutil
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mixgemm.checkpoints import replaced_files
from mixgemm.checkpoints.drafts import draft_folder, remove_abandoned_drafts
from mixgemm.checkpoints.json_files import find_file, read_model_config, write_json
from mixgemm.checkpoints.shards import is_safetensors
from mixgemm.checkpoints.side_files import ADAPTER_CONFIG, side_files
from mixgemm.checkpoints.swap import (
    exclusive_access,
    files_under,
    flush,
    swap_files,
)


class Destination:
    """Checked when it is made, to fail early, and again under a lock when the save is published."""

    def __init__(self, path: Path, overwrite: bool, config: Mapping[str, Any] | None) -> None:
        self.path, self._overwrite, self._config = path, overwrite, config
        self.is_file = path.is_file() or (
            path.suffix.lower() == ".safetensors" and not path.is_dir()
        )
        # Whether the save brings all the side files that its model has.
        self.replaces_side_files = False
        if path.is_dir():
            with exclusive_access(path):
                self._check_folder()
        else:
            self._check_file()

    def draft(self) -> AbstractContextManager[Path]:
        remove_abandoned_drafts(self.path.parent)
        if not self.path.is_dir():
            return draft_folder(self.path.parent)
        remove_abandoned_drafts(self.path)
        return draft_folder(self.path)  # It may be a mount point, which a rename cannot cross.

    def publish_file(self, draft: Path) -> None:
        flush(draft)
        with exclusive_access(self.path.parent):
            self._check_file()
            if self.path.exists():
                shutil.copymode(self.path, draft)
            draft.replace(self.path)
        flush(self.path.parent)
        if self._config:
            warnings.warn(
                f"{self.path.name} holds only the weights; name a folder to keep the config too",
                stacklevel=2,
            )

    def publish_folder(self, draft: Path, settings: Mapping[str, Any]) -> None:
        """Adds the config, with `settings` as its quantization_config, and moves the draft in."""
        for name in files_under(draft):
            flush(draft / name)
        if not self.path.is_dir() and self._publish_new_folder(draft, settings):
            return
        with exclusive_access(self.path):
            old_weights = self._check_folder()
            kept = None if self._config is not None else read_model_config(self.path)
            _write_config(draft, kept or self._config, settings)
            has_model = old_weights or find_file(self.path, "config.json")
            stale = self._stale_side_files(draft) if has_model else []
            stale += replaced_files.settings_files(self.path)
            replaced_files.drop_unchanged(draft, self.path)
            replaced_files.keep_modes(draft, self.path, old_weights)
            swap_files(self.path, draft, [*old_weights, *stale])

    def _publish_new_folder(self, draft: Path, settings: Mapping[str, Any]) -> bool:
        """Returns False if another save has made the folder first."""
        _write_config(draft, self._config, settings)
        flush(draft)
        try:
            draft.rename(self.path)
        except OSError:
            if self.path.is_dir():
                return False
            raise
        flush(self.path.parent)
        return True

    def _stale_side_files(self, draft: Path) -> list[Path]:
        """The files that describe the model which is being replaced, and would pass for ours."""
        if self._config is None:
            return []
        arriving = {self.path / name for name in files_under(draft)}
        stale = [file for file in side_files(self.path) if file not in arriving]
        if self.replaces_side_files or not stale:
            return stale
        # A caller that saves only the model may have saved or loaded its own tokenizer here.
        if not replaced_files.is_another_model(replaced_files.old_config(self.path), self._config):
            return []
        names = ", ".join(repr(file.name) for file in stale)
        warnings.warn(f"{self.path}: removing the replaced model's {names}", stacklevel=2)
        return stale

    def _check_file(self) -> None:
        path = self.path
        if path.is_file() and path.stat().st_size and not is_safetensors(path):
            raise FileExistsError(
                f"{path} exists and is not a safetensors file, so a save never replaces it; "
                "name a folder or a new file"
            )
        if path.is_symlink() and not path.exists():
            raise FileNotFoundError(f"{path} is a link to {path.readlink()}, which does not exist")
        self._check_vacant(not path.exists())

    def _check_folder(self) -> list[Path]:
        """Returns the weights that the save replaces."""
        self._check_vacant(all(entry.name.startswith(".mixgemm") for entry in self.path.iterdir()))
        described = replaced_files.old_config(self.path).keys() - {"quantization_config"}
        if self._config == {} and described:
            raise FileExistsError(
                f"{self.path} has another model's config.json, and the source has no config to "
                "replace it with; name another folder, or put a config.json beside the source"
            )
        if self._config and (self.path / ADAPTER_CONFIG).exists():
            raise FileExistsError(
                f"{self.path} holds a PEFT adapter, which transformers would apply to the saved "
                "model; move it away, or name another folder"
            )
        return replaced_files.weight_files(self.path)

    def _check_vacant(self, is_vacant: bool) -> None:
        if not is_vacant and not self._overwrite:
            raise FileExistsError(
                f"{self.path} already exists; pass overwrite=True (or --overwrite) to replace it"
            )


def _write_config(
    draft: Path, config: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> None:
    if config is not None:
        kept = _without_settings(config)
        if isinstance(kept.get("text_config"), Mapping):
            kept["text_config"] = _without_settings(kept["text_config"])
        write_json(draft / "config.json", kept | {"quantization_config": settings})
        flush(draft / "config.json")


def _without_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    foreign = ("quantization_config", "compression_config")
    return {key: value for key, value in config.items() if key.lower() not in foreign}
