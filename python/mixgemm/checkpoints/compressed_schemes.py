"""compressed-tensors' config_groups: which applies to a layer, and what it asks of activations."""

from collections.abc import Collection
from typing import Any

from mixgemm.checkpoints import activations
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_scheme
from mixgemm.checkpoints.patterns import Patterns
from mixgemm.checkpoints.stored import StoredTensor

_EMBEDDINGS = ("embed", "wte", "wpe", "shared")


class _Targets:
    """A list of exact names, "re:" patterns and class names."""

    def __init__(self, targets: list[Any], settings: Settings) -> None:
        for target in targets:
            if not isinstance(target, str):
                raise settings.error(f"targets and ignore must hold strings, got {target!r:.40}")
        self._names = set(targets)
        self._rules = sorted(target for target in self._names if target.startswith("re:"))
        self._patterns = Patterns((rule[3:] for rule in self._rules), settings, "pattern")

    def naming(self, name: str) -> str | None:
        """The target that is this name, or else the first pattern that matches it."""
        if name in self._names:
            return name
        return next((self._rules[index] for index in self._patterns.matching(name)), None)


class Schemes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ignored = _Targets(settings.get("ignore", list, []), settings)
        self._schemes = []
        targets: list[tuple[Any, Settings]] = []
        for label, group in settings.get("config_groups", dict).items():
            self._schemes.append(scheme := Settings.parse(settings.file, group, label))
            check_scheme(scheme)
            targets += [(target, scheme) for target in scheme.get("targets", list)]
        self._targets = _Targets([target for target, _ in targets], settings)
        self._by_target: dict[str, Settings] = dict(reversed(targets))
        self._classes = [target for target in self._by_target if target.strip().isidentifier()]

    def of(self, name: str, scales: StoredTensor) -> Settings:
        if target := self._ignored.naming(name):
            raise scales.error(f"belongs to a quantized layer, but the config ignores {target!r}")
        if target := self._targets.naming(name) or self._likeliest_class(name):
            return self._by_target[target]
        raise scales.error("belongs to a layer that no target in config_groups matches")

    def _likeliest_class(self, name: str) -> str | None:
        """A checkpoint names no classes. The tensors' shapes are checked against this guess."""
        is_embedding = any(word in name.rpartition(".")[2] for word in _EMBEDDINGS)
        wanted = "embedding" if is_embedding else "linear"
        kinds = {target: target.strip().lower() for target in self._classes}
        classes = [t for t in kinds if kinds[t].endswith(("linear", "embedding", "conv1d"))]
        return min(
            classes, key=lambda t: (kinds[t] != wanted, not kinds[t].endswith(wanted)), default=None
        )

    def warn_of_unrounded_activations(self) -> None:
        rounded = {"kv_cache_scheme"} if self._settings.values.get("kv_cache_scheme") else set()
        for scheme in self._schemes:
            if scheme.values.get("input_activations") and not input_mode(scheme):
                rounded.add("input_activations")
            if scheme.values.get("output_activations"):
                rounded.add("output_activations")
        activations.warn_of_unrounded(self._settings, rounded)


def strategy_of(weights: Settings, supported: Collection[str]) -> str:
    """Which weights share a scale. Older configs imply it with their group size."""
    size = weights.values.get("group_size") and weights.get("group_size", int)
    implied = "tensor" if size is None else "group" if size > 0 else "channel"
    return str(weights.choice("strategy", supported, implied))


def is_scattered(weights: Settings) -> bool:
    """Whether a tensor gives each column's group."""
    order = weights.values.get("actorder", False)
    if order not in ("group", "dynamic", True, "weight", "static", False):
        raise weights.error(f"actorder {order!r} is not supported")
    return order in ("group", "dynamic", True)


def input_mode(scheme: Settings) -> str | None:
    """The `quantize_input` that rounds a layer's inputs as its scheme asks, if there is one."""
    inputs = {"type": "int", "num_bits": 8, "symmetric": True}
    inputs |= scheme.section("input_activations").values
    if (inputs.get("dynamic"), inputs["symmetric"], inputs["num_bits"]) != (True, True, 8):
        return None
    kind, strategy = "fp8" if inputs["type"] == "float" else "int8", inputs.get("strategy")
    if strategy == "group":
        return activations.available(f"{kind}_block{inputs.get('group_size')}")
    return activations.available(f"{kind}_row") if strategy == "token" else None


def companions(scheme: Settings) -> list[str]:
    """The tensors that may lie beside a layer: its bias, and static scales of its activations."""
    names = ["bias"]
    for side in ("input", "output"):
        rounding = scheme.section(f"{side}_activations").values
        if rounding and rounding.get("dynamic") is not True:
            names += [f"{side}_scale", f"{side}_global_scale", f"{side}_zero_point"]
    return names
