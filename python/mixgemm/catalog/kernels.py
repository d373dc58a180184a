"""Which kernels exist: a row of the table of tiles, for a weight format and an input type."""

from functools import cache
from typing import NamedTuple

from mixgemm.catalog.formats import FORMATS, Format, general_format
from mixgemm.catalog.inputs import INPUTS, Input
from mixgemm.catalog.tiles import STREAMING_FAMILIES, Spec, specs

_FP8_FAMILIES = ("decode", "wgmma")
_FLOAT_ONLY_KINDS = ("decoded", "group_offset")  # With 8-bit input, they take the general format.
_MIN_TOKENS_TO_FOLD = 64
_MAX_TOKENS_TO_SCALE_SUMS = 64


class Kernel(NamedTuple):
    spec: Spec
    format: Format
    input: Input
    scheduler: str = "dense"  # or one of expert_kernels.py

    @property
    def name(self) -> str:
        name = f"{self.spec.name}_{self.input.name}_{self.format.name}"
        return name if self.scheduler == "dense" else f"{name}_{self.scheduler}"

    @property
    def needs_hopper(self) -> bool:
        """Other GPUs have no FP8 tile for many tokens, so they always take 16-bit kernels."""
        return self.spec.family == "wgmma" or self.input.fp8

    @property
    def unpacking(self) -> int:
        """The instructions that the main loop spends on eight weights."""
        (code, scales), input = self.format, self.input
        if not input.quantized or (input.fp8 and self.spec.family != "wgmma"):
            return code.to_floats + scales.cost
        return ((code.to_e4m3 if input.fp8 else code.to_bytes) or 0) + scales.cost

    @property
    def main_loop(self) -> str:
        """Which of the loops in csrc/warp multiplies. Each rounds its sums in a way of its own."""
        family, tokens = self.spec.family, self.spec.warp[0]
        if _may_fold(self.format, self.input) and tokens >= _MIN_TOKENS_TO_FOLD:
            return "folded exponents"
        if family == "wgmma" and tokens <= _MAX_TOKENS_TO_SCALE_SUMS and self._scales_cost_extra:
            return "scaled sums"
        return "two tokens" if (family, tokens) == ("decode", 2) else family

    @property
    def _scales_cost_extra(self) -> bool:
        """Whether 16-bit weights in groups of whole chunks take a multiplication of their own."""
        scales = self.format.scales
        plain_groups = scales.kind in ("group", "group_zero")
        return plain_groups and not (scales.under_two or self.input.quantized)

    def fusing_the_quantizer(self) -> "Kernel | None":
        fused = INPUTS.get(f"{self.input.name}_fused")
        return self._replace(input=fused) if fused and _may_fuse(self.spec, self.format) else None


@cache
def kernels_for(format: Format, input: Input, among: tuple[Spec, ...] = ()) -> tuple[Kernel, ...]:
    """The kernels, one per tile, that multiply such a weight and such an input."""
    if input.name == "int8_long_row" and format.scales.kind != "channel":
        input = INPUTS["int8_row"]  # Groups end before an accumulator can overflow.
    return tuple(
        Kernel(spec, compiled, input)
        for compiled in _compiled_formats(format, input)
        for spec in among or specs()
        if spec.quantized_input == input.quantized
        and format.code.bits in spec.bits
        and _scale_kinds(compiled, input) & spec.scale_kinds
        and (spec.family in _FP8_FAMILIES or not input.fp8)
        and (_may_fuse(spec, compiled) or not input.fused)
    )


@cache
def all_kernels() -> dict[str, Kernel]:
    return {
        kernel.name: kernel
        for format in FORMATS.values()
        for input in INPUTS.values()
        for kernel in kernels_for(format, input)
    }


def _may_fuse(spec: Spec, format: Format) -> bool:
    """With small groups, a tile of 16 tokens has no registers left for the quantizer."""
    has_registers = spec.warp[0] <= 8 or format.scales.kind != "small_group"
    return spec.family in STREAMING_FAMILIES and has_registers


def _may_fold(format: Format, input: Input) -> bool:
    return input.fp8 and format.name == "e2m1_e8m0"


def _scale_kinds(format: Format, input: Input) -> set[str]:
    """Draining takes the registers that group scales would. Folded scales suit wider tiles too."""
    if format.scales.under_two:
        return {"under_two"}
    kind = "group" if input.drains and format.scales.kind == "channel" else format.scales.kind
    return {kind, "folded"} if _may_fold(format, input) else {kind}


def _compiled_formats(format: Format, input: Input) -> tuple[Format, ...]:
    """Some formats have no kernels of their own for an input, or a family, and run on another's."""
    code, scales = format
    if scales.under_two and input.name != "bf16":  # Only bfloat16 input gains from it.
        format = FORMATS[format.name.removesuffix("_under2")]
    if not input.quantized:
        return (format,)
    if input.fp8:  # An FP8 MMA is 32 columns deep, and has no sums of x for offsets.
        fits = scales.kind not in ("affine", *_FLOAT_ONLY_KINDS) and 16 not in scales.group_sizes
        return (format,) if fits and code.to_e4m3 is not None else ()
    if code.to_bytes is None:
        return ()
    needs_nine_bits = code.bits == 8 and scales.planes is not None and scales.planes[1] is not None
    if needs_nine_bits or scales.kind in _FLOAT_ONLY_KINDS:
        return (general_format(format),)
    return (general_format(format), format) if scales.kind == "small_group" else (format,)
