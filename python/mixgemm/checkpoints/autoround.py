"""AutoRound's own export format, which holds GPTQ or AWQ tensors under another name."""

from collections.abc import Mapping

from mixgemm.checkpoints import awq, gptq
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.known_settings import check_autoround
from mixgemm.checkpoints.patterns import Patterns
from mixgemm.checkpoints.stored import Layer, StoredTensor

# The layout that each packing_format stands for.
_LAYOUTS = {
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto": "gptq",
    "auto_round": "gptq_v2",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round:auto_awq": "gemm",
    "auto_round:awq": "gemm",
}


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    check_autoround(settings)
    # Earlier releases stored the packing under "backend".
    key = "packing_format" if "packing_format" in settings.values else "backend"
    layout = _LAYOUTS[settings.choice(key, _LAYOUTS, "auto")]
    read_layer = awq.read_layer if layout == "gemm" else gptq.read_layer
    common = settings.overridden(Settings(settings.file, {"format": layout}))

    # A key of extra_config is a layer's name, or else a pattern to search the names for.
    extra = settings.get("extra_config", dict, {})
    rules = [rule for rule in extra if f"{rule}.qweight" not in tensors]
    patterns = Patterns((f".*{rule}" for rule in rules), settings, "extra_config rule")
    layers = {}
    for name in gptq.layer_names(tensors):
        matches = [name] if name in extra else [rules[i] for i in patterns.matching(name)]
        overrides = Settings.parse(settings.file, extra[matches[-1]] if matches else {}, name)
        check_autoround(overrides)
        layers[name] = read_layer(name, tensors, common.overridden(overrides))
    return layers
