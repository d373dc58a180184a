"""Finding, reading and writing a model's JSON files, within the limits on size and nesting."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixgemm.checkpoints import limits
from mixgemm.checkpoints.messages import file_error

_TOO_DEEP = f"the JSON is nested more deeply than the limit of {limits.NESTING} levels"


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
    except RecursionError:
        raise file_error(source, _TOO_DEEP) from None
    except ValueError as error:
        raise file_error(source, f"invalid JSON: {error}") from error
    if not isinstance(value, dict):
        raise file_error(source, f"expected a JSON object, got a {type(value).__name__}")
    _check_nesting(value, source)
    return value


def _check_nesting(value: dict[str, Any], source: Path) -> None:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for items in contents for item in items if isinstance(item, dict | list)]
    if level:
        raise file_error(source, _TOO_DEEP)


def read_json(file: Path) -> dict[str, Any]:
    if (size := file.stat().st_size) > limits.HEADER_BYTES:
        raise file_error(file, f"has {size:,} bytes, and the limit is {limits.HEADER_BYTES:,}")
    return parse_json(file.read_bytes(), file)


def write_json(file: Path, value: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def read_model_config(folder: Path) -> dict[str, Any]:
    file = find_file(folder, "config.json")
    return read_json(file) if file else {}
