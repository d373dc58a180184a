"""Which kernels exist: a row of the table of tiles, for a weight format and an input type."""

from functools import cache
from typing import NamedTuple

from mixgemm.catalog.formats import FORMATS, Format, general_format
from mixgemm.catalog.inputs import INPUTS, Input
from mixgemm.catalog.tiles import STREAMING_FAMILIES, Spec, specs


class Kernel(NamedTuple):
    spec: Spec
    format: Format
    input: Input

    @property
    def name(self) -> str:
        return f"{self.spec.name}_{self.input.name}_{self.format.name}"

    def fusing_the_quantizer(self) -> "Kernel | None":
        fused = INPUTS.get(f"{self.input.name}_fused")
        streams = self.spec.family in STREAMING_FAMILIES
        return self._replace(input=fused) if fused and streams else None


@cache
def kernels_for(format: Format, input: Input) -> tuple[Kernel, ...]:
    """The kernels, one per tile, that multiply such a weight and such an input."""
    format = _compiled_format(format, input)
    if input.name == "int8_long_row" and format.scales.kind != "channel":
        input = INPUTS["int8_row"]  # Groups end before an accumulator can overflow.
    if input.quantized and format.code.to_bytes is None:
        return ()
    kind = "group" if input.drains and format.scales.kind == "channel" else format.scales.kind
    return tuple(
        Kernel(spec, format, input)
        for spec in specs()
        if spec.quantized_input == input.quantized
        and format.code.field_bits in spec.field_bits
        and kind in spec.scale_kinds
        and (spec.family in STREAMING_FAMILIES or not input.fused)
    )


@cache
def all_kernels() -> dict[str, Kernel]:
    return {
        kernel.name: kernel
        for format in FORMATS.values()
        for input in INPUTS.values()
        for kernel in kernels_for(format, input)
    }


def _compiled_format(format: Format, input: Input) -> Format:
    """Some formats have no kernels of their own for an input, and run on another's."""
    scales = format.scales
    if scales.under_two and input.name != "bf16":  # Only bfloat16 input gains from it.
        return FORMATS[format.name.removesuffix("_under2")]
    needs_nine_bits = scales.kind == "group_zero" and format.code.bits == 8
    if input.quantized and (needs_nine_bits or scales.kind in ("small_group", "decoded")):
        return general_format(format)
    return format
