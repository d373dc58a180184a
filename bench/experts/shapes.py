"""The layers, formats, routings and numbers of tokens that are measured."""

from bench.harness.formats import WEIGHT_FORMATS, WeightFormat
from mixgemm.dispatch.expert_layer import ExpertShape

LAYERS = {
    "qwen3-30b": ExpertShape(128, 8, 2048, 768),
    "gpt-oss-20b": ExpertShape(32, 4, 2880, 2880),
    "mixtral": ExpertShape(8, 2, 4096, 14336),
    "deepseek-v3/8": ExpertShape(256, 8, 7168, 256),  # one of eight tensor-parallel ranks
}
TOKENS = (1, 8, 32, 128, 512, 4096)

# For each format, the architectures that mixgemm is held to, with the routing.
_BOTH_ROUTINGS = (90, "even"), (90, "skewed")
VARIANTS = {
    "int4": (*_BOTH_ROUTINGS, (80, "even")),
    "mxfp4": _BOTH_ROUTINGS,
    "fp8_block": _BOTH_ROUTINGS,
    "fp8_block_a8": _BOTH_ROUTINGS,
    "mxfp4_a8": ((90, "even"),),
}
CELLS = [
    (format, layer, *variant, m)
    for format, variants in VARIANTS.items()
    for layer in LAYERS
    for variant in variants
    for m in TOKENS
]


def shape_of(format: str, layer: str) -> ExpertShape:
    """FP8 blocks are whole, as the peers need them."""
    shape, block = LAYERS[layer], WEIGHT_FORMATS[format].block_channels
    return ExpertShape(*shape[:2], *(-(-size // block) * block for size in shape[2:]))


def format_of(format: str, layer: str) -> WeightFormat:
    """Integer groups are 64 where 128 does not divide the layer."""
    if format == "int4" and LAYERS[layer].hidden % 128:
        return WEIGHT_FORMATS[format]._replace(group_size=64)
    return WEIGHT_FORMATS[format]
