"""The shapes of a transformer's layers, from its config.json."""

import json
from pathlib import Path
from typing import Any

from mixgemm.dispatch.expert_layer import ExpertShape
from mixgemm.weights.plain import is_integer

LayerShape = tuple[int, int] | ExpertShape  # (N, K) of a linear layer, or a layer of experts

_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


def shapes_in_config(path: Path) -> list[LayerShape]:
    """Each distinct (N, K), with Q, K and V, and gate and up, merged and apart; then experts."""
    config = _read_config(path)
    path = path / "config.json" if path.is_dir() else path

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
    return [*dict.fromkeys(shapes), *expert_shapes_in_config(path)]


def expert_shapes_in_config(path: Path) -> list[ExpertShape]:
    """None or one."""
    config = _read_config(path)
    experts = next((config[key] for key in _EXPERT_COUNTS if config.get(key)), None)
    inner = config.get("moe_intermediate_size") or config.get("intermediate_size")
    sizes: Any = experts, config.get("num_experts_per_tok"), config.get("hidden_size"), inner
    return [ExpertShape(*sizes).checked()] if all(is_integer(s) and s > 0 for s in sizes) else []


def _read_config(path: Path) -> dict[str, Any]:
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
    return config
