"""Finding and reading a checkpoint's quantization settings, however its tool spelt them."""

import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SETTINGS_FILES = ("quantize_config.json", "quant_config.json")

_CURRENT_NAMES = {
    "method": "quant_method",
    "w_bit": "bits",
    "wbits": "bits",
    "q_group_size": "group_size",
    "groupsize": "group_size",
    "checkpoint_format": "format",
    "act_order": "desc_act",
}
_LAYOUT_KEYS = ("quant_method", "bits", "group_size", "format", "version")


def find_file(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, in that letter case or else in another."""
    if (folder / name).is_file():
        return folder / name
    matches = (path for path in sorted(folder.iterdir()) if path.name.lower() == name)
    return next(matches, None)


def parse_json(text: str | bytes, source: Path) -> dict[str, Any]:
    """A JSON object. Given bytes, `json` recognizes byte order marks and UTF-16 by itself."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source}: invalid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ValueError(f"{source}: expected a JSON object, got {value!r:.40}")
    return value


def read_model_config(folder: Path) -> dict[str, Any]:
    file = find_file(folder, "config.json")
    return parse_json(file.read_bytes(), file) if file else {}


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
            raise ValueError(f"{file}: {what} must be a JSON object, got {raw!r:.40}")
        values: dict[str, Any] = {}
        for spelling, given in raw.items():
            key, value = spelling.strip().lower(), _folded(given)
            key = _CURRENT_NAMES.get(key, key)
            if value is None:
                continue
            if key in values and values[key] != value:
                raise ValueError(f"{file}: {key} is given as both {values[key]!r} and {value!r}")
            values[key] = value
        return cls(file, values)

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self.file}: {cause}")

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
            raw = parse_json(file.read_bytes(), file)
            yield Settings.parse(file, raw.get("quantization_config", raw), "the config")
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
                    f"{merged.file} gives {key} {first!r}, which overrides {second!r} in "
                    f"{later.file.name}",
                    stacklevel=2,
                )
        merged = later.overridden(merged)
    return merged
