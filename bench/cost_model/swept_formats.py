"""The formats that the sweep times: common ones on every layer, and each of the others on a few."""

import functools

import mixgemm as mg
from bench.dense.our_formats import MAKERS
from bench.harness.coded_weights import CodedWeight
from bench.harness.formats import GGUF_BASELINES, WEIGHT_FORMATS, WeightFormat
from bench.harness.layers import FORMATS, Format, Shape
from mixgemm.dispatch.problem import Problem, packed_problem
from mixgemm.weights.packing import layout_on_a_gpu
from mixgemm.weights.weight import plain_on_host

# None of the grid's formats runs on the tile for two tokens, so small groups are swept with them.
COMMON = FORMATS | {"w4a16_g32": Format(4, 32)}
OTHERS = (
    *(name for name in WEIGHT_FORMATS if name not in ("int4", "int8")),
    *GGUF_BASELINES,
    "int4_g16",
    "int4_float32_offsets",
)

_CODED = WEIGHT_FORMATS | {
    name: WeightFormat("int", bits, group_size, quantize_input=quantize_input)
    for name, (bits, group_size, quantize_input) in COMMON.items()
}
_FEW_CHANNELS = 256  # two whole blocks of FP8


def quantize_input_of(format: str) -> str | None:
    return _CODED[format].quantize_input if format in _CODED else None


def random_weight(format: str, shape: Shape) -> mg.QuantizedWeight:
    return CodedWeight(_CODED[format], *shape).ours() if format in _CODED else MAKERS[format](shape)


@functools.cache
def layer_problem(format: str, shape: Shape) -> Problem:
    """What dispatch would know of that weight on a GPU, before any tokens."""
    weight = random_weight(format, shape._replace(n=_FEW_CHANNELS))
    layout = layout_on_a_gpu(plain_on_host(weight))
    return packed_problem(0, layout, quantize_input_of(format) or "bf16")._replace(n=shape.n)
