"""What dispatch knows of a product."""

from typing import NamedTuple

from mixgemm.catalog.formats import CHUNK, FORMATS, STRIP, Planes, format_of, record_bytes
from mixgemm.catalog.inputs import INPUTS, MAX_EXACT_DEPTH, Input
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.schemes import FLOAT_FORMATS, Scheme


class Problem(NamedTuple):
    m: int
    n: int
    k: int  # as packed: whole chunks
    format: str  # a key of the catalog's FORMATS
    group_size: int  # as packed; 0 per channel
    record_bytes: int  # scales, zeros and offsets of one group of one strip
    input: str = "bf16"  # or "fp16", or a value of `quantize_input`
    batch_invariant: bool = False

    @property
    def bits(self) -> int:
        return FORMATS[self.format].code.bits

    @property
    def quantized_input(self) -> bool:
        return INPUTS[self.input].quantized

    @property
    def kernel_input(self) -> Input:
        overflows = self.input == "int8_row" and self.k > MAX_EXACT_DEPTH
        return INPUTS["int8_long_row" if overflows else self.input]

    @property
    def chunks(self) -> int:
        return -(-self.k // CHUNK)

    @property
    def strips(self) -> int:
        return -(-self.n // STRIP)

    @property
    def groups(self) -> int:
        return -(-self.k // self.group_size) if self.group_size else 0

    @property
    def weight_bytes(self) -> int:
        return self.strips * (self.k * STRIP * self.bits // 8 + self.groups * self.record_bytes)


def input_name(dtype: str, quantize_input: str | None) -> str:
    """The kernels take wider floats as float16, scaled by a power of two per row."""
    return quantize_input or ("bf16" if dtype == "bfloat16" else "fp16")


def packed_problem(m: int, layout: WeightLayout, input: str) -> Problem:
    """The product with a weight that is packed for a GPU."""
    packing = layout.packing
    assert packing is not None
    planes, under_two = layout.planes, packing.small_bfloat16_scales
    format = format_of(
        layout.code_name, packing.group_size, planes, under_two, packing.global_scales
    )
    return Problem(
        m, layout.n, packing.k, format.name, packing.group_size, record_bytes(format, planes), input
    )


def quantized_problem(
    m: int,
    n: int,
    k: int,
    bits: int,
    group_size: int | None,
    symmetric: bool = True,
    format: str | None = None,
    *,
    dtype: str = "bfloat16",
    quantize_input: str | None = None,
) -> Problem:
    """The product with a weight that `quantize` made from typical values of a 16-bit type."""
    padded = -(-k // CHUNK) * CHUNK
    if group_size is None or group_size >= k:
        group_size = 0 if symmetric else padded
    planes: Planes = (dtype if group_size else None, None if symmetric else "uint8", None)
    if format and group_size:
        fixed = FLOAT_FORMATS[format]
        planes = fixed.scale_type, None, None
        # A strip's channels share a block's scale unless the upper half starts inside a strip.
        if fixed.block_channels > 1 and (n <= fixed.block_channels or -n % STRIP <= 1):
            planes = "block", None, None
    code = Scheme(bits, group_size, symmetric, format).code_name
    packed = format_of(code, group_size, planes, under_two=True)
    input = input_name(dtype, quantize_input)
    return Problem(m, n, padded, packed.name, group_size, record_bytes(packed, planes), input)
