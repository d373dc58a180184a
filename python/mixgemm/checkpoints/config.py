"""Finding and reading a checkpoint's quantization settings, however its tool spelt them."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixgemm.checkpoints.json_files import find_file, read_json, read_model_config
from mixgemm.checkpoints.messages import file_error

_MODELOPT_FILE = "hf_quant_config.json"
SETTINGS_FILES = ("quantize_config.json", "quant_config.json", _MODELOPT_FILE)

_CURRENT_NAMES = {
    "method": "quant_method",
    "w_bit": "bits",
    "wbits": "bits",
    "q_group_size": "group_size",
    "groupsize": "group_size",
    "checkpoint_format": "format",
    "act_order": "desc_act",
}
_LAYOUT_KEYS = ("quant_method", "bits", "group_size", "format", "version", "quant_algo")


def _folded(value: Any) -> Any:
    """A scalar without the differences that carry no meaning: case, padding and quoting."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text.removeprefix("-").isdecimal() and len(text) < 20:
        return int(text)
    return {"true": True, "false": False}.get(text, text)


@dataclass(frozen=True)
class Settings:
    """One JSON object of settings under their current names; null counts as absent."""

    file: Path
    values: Mapping[str, Any]

    @classmethod
    def parse(cls, file: Path, raw: Any, what: str) -> "Settings":
        if not isinstance(raw, dict):
            raise file_error(file, f"{what} must be a JSON object, got {raw!r:.40}")
        values: dict[str, Any] = {}
        for spelling, given in raw.items():
            key, value = spelling.strip().lower(), _folded(given)
            key = _CURRENT_NAMES.get(key, key)
            if value is None:
                continue
            if key in values and values[key] != value:
                raise file_error(file, f"{key} is given as both {values[key]!r} and {value!r}")
            values[key] = value
        return cls(file, values)

    def error(self, cause: str) -> ValueError:
        return file_error(self.file, cause)

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """The value of `key`, which must be a `kind`; without a default it must be present."""
        value = self.values.get(key, default)
        if value is None:
            raise self.error(f"the quantization config has no {key}")
        if kind is bool and value in (0, 1):
            return bool(value)
        if type(value) is not kind:
            raise self.error(f"{key} must be of type {kind.__name__}, got {value!r:.40}")
        return value

    def choice(self, key: str, supported: Collection[Any], default: Any = None) -> Any:
        value = self.get(key, type(next(iter(supported))), default)
        if value not in supported:
            choices = ", ".join(map(str, supported))
            raise self.error(f"{key} {value!r} is not supported; mixgemm reads {choices}")
        return value

    def section(self, key: str) -> "Settings":
        return Settings.parse(self.file, self.values.get(key, {}), key)

    def overridden(self, overrides: "Settings") -> "Settings":
        return Settings(overrides.file, {**self.values, **overrides.values})


def _candidates(folder: Path) -> Iterator[Settings]:
    for name in SETTINGS_FILES:
        if file := find_file(folder, name):
            raw = read_json(file)
            key = "quantization" if name == _MODELOPT_FILE else "quantization_config"
            settings = Settings.parse(file, raw.get(key, raw), "the config")
            # ModelOpt writes its file for float weights too, if it quantized the KV cache.
            if name != _MODELOPT_FILE or "quant_algo" in settings.values:
                yield settings
    if file := find_file(folder, "config.json"):
        model = {key.lower(): value for key, value in read_model_config(folder).items()}
        text_model = model.get("text_config")
        for holder in (model, text_model if isinstance(text_model, dict) else {}):
            for key in ("quantization_config", "compression_config"):
                if holder.get(key):
                    yield Settings.parse(file, holder[key], key)


def read_settings(folder: Path) -> Settings | None:
    """The folder's quantization settings. Earlier files win, as they do in GPTQModel."""
    merged = None
    for later in _candidates(folder):
        if merged is None:
            merged = later
            continue
        for key in _LAYOUT_KEYS:
            first, second = merged.values.get(key), later.values.get(key)
            if None not in (first, second) and first != second:
                warnings.warn(
                    f"{merged.file} gives {key} {first!r:.40}, which overrides {second!r:.40} in "
                    f"{later.file.name}",
                    stacklevel=2,
                )
        merged = later.overridden(merged)
    return merged
