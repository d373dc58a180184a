"""The shapes of a transformer's linear layers, from its config.json."""

import json
from pathlib import Path

from mixgemm.weights.plain import is_integer


def shapes_in_config(path: Path) -> list[tuple[int, int]]:
    """Each distinct (N, K), with Q, K and V, and gate and up, both merged and apart."""
    if path.is_dir():
        path = path / "config.json"
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if isinstance(config, dict):
        config = config.get("text_config") or config
    if not isinstance(config, dict):
        raise ValueError(f"{path} is not a model's config.json: it holds no JSON object")

    def size(key: str, default: int | None = None) -> int:
        value = default if config.get(key) is None else config[key]
        if value is None or not is_integer(value) or value < 1:
            raise ValueError(f"{path} has {key}={value!r}; give the layers' shapes instead")
        return value

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    head = size("head_dim", hidden // heads)
    queries, keys = heads * head, size("num_key_value_heads", heads) * head
    shapes = [(queries + 2 * keys, hidden), (queries, hidden), (keys, hidden), (hidden, queries)]
    dense = size("intermediate_size")
    for width in (dense, size("moe_intermediate_size", dense)):
        shapes += [(2 * width, hidden), (width, hidden), (hidden, width)]
    return list(dict.fromkeys(shapes))
