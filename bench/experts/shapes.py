"""The layers, formats and numbers of tokens that are measured."""

from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertShape
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE, Scheme, check_scheme

LAYERS = {
    "qwen3-30b": ExpertShape(128, 8, 2048, 768),
    "gpt-oss-20b": ExpertShape(32, 4, 2880, 2880),
    "mixtral": ExpertShape(8, 2, 4096, 14336),
    "deepseek-v3/8": ExpertShape(256, 8, 7168, 256),  # one of eight tensor-parallel ranks
}
FORMATS = ("int4", "mxfp4", "fp8_block")
TOKENS = (1, 8, 32, 128, 512, 4096)


def shape_of(format: str, layer: str) -> ExpertShape:
    """FP8 blocks are whole, as the peers need them."""
    shape = LAYERS[layer]
    if format != "fp8_block":
        return shape
    return ExpertShape(*shape[:2], *(-(-size // 128) * 128 for size in shape[2:]))


def scheme_of(format: str, layer: str) -> Scheme:
    """Integer groups are 64 where 128 does not divide the layer."""
    if format != "int4":
        return check_scheme(DEFAULT_BITS, DEFAULT_GROUP_SIZE, True, format)
    return Scheme(4, 64 if LAYERS[layer].hidden % 128 else 128)


def expert_layer(format: str, layer: str) -> ExpertLayer:
    scheme = scheme_of(format, layer)
    return shape_of(format, layer).layer(lambda n, k: quantized_problem(0, n, k, *scheme))
