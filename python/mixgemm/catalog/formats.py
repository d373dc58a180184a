"""The weight formats. Each pairs a code type with a scales type from csrc/format/."""

from typing import NamedTuple

CHUNK = 128  # K is packed, and divided among blocks, in chunks of this depth
STRIP = 16  # channels that are packed together

# The types of a record's scales, zero points and offsets; None for those that it lacks.
Planes = tuple[str | None, str | None, str | None]

_TYPE_BYTES = {None: 0, "uint8": 1, "float16": 2, "bfloat16": 2, "float32": 4}


class Code(NamedTuple):
    name: str
    cxx: str
    header: str
    bits: int
    # Instructions that unpack eight weights to 16-bit floats, and to bytes.
    to_floats: int
    to_bytes: int

    @property
    def field_bits(self) -> int:
        """What a code takes in a register while it waits to be unpacked."""
        return 4 if self.bits <= 4 else 8


class Scales(NamedTuple):
    name: str
    cxx: str
    header: str
    kind: str  # as tiles.csv lists it; scales of one kind need about the same registers
    cost: int  # further instructions for eight weights
    planes: Planes | None = None  # None for any
    group_sizes: tuple[int, ...] = ()  # empty for any multiple of `depth`
    depth: int = 16
    under_two: bool = False

    def holds(self, group_size: int, planes: Planes, under_two: bool) -> bool:
        if self.kind == "channel" or group_size == 0:
            return self.kind == "channel" and group_size == 0
        return (
            self.planes in (None, planes)
            and group_size % self.depth == 0
            and (not self.group_sizes or group_size in self.group_sizes)
            and under_two >= self.under_two
        )


class Format(NamedTuple):
    code: Code
    scales: Scales

    @property
    def name(self) -> str:
        return f"{self.code.name}_{self.scales.name}"

    def unpacking(self, to_bytes: bool) -> int:
        """The instructions that the main loop spends on eight weights."""
        return (self.code.to_bytes if to_bytes else self.code.to_floats) + self.scales.cost


def _group_scales(depth: int, dtype: str, zeros: bool = False, under_two: bool = False) -> Scales:
    short, cxx = {"float16": ("fp16", "Half"), "bfloat16": ("bf16", "Bfloat16")}[dtype]
    small = depth < CHUNK
    return Scales(
        name=f"{'small_' * small}group_{short}{'_zeros' * zeros}{'_under2' * under_two}",
        cxx=f"GroupScales<{depth}, {cxx}, {str(zeros).lower()}, {str(under_two).lower()}>",
        header="group_scales.cuh",
        kind="small_group" if small else "group_zero" if zeros else "group",
        cost=6 if small else 1,
        planes=(dtype, "uint8" if zeros else None, None),
        group_sizes=(32, 64) if small else (),
        depth=depth,
        under_two=under_two,
    )


_CHANNEL = Scales("channel", "ChannelScales", "channel_scales.cuh", "channel", 0)
_AFFINE = Scales("affine", "AffineScales", "affine_scales.cuh", "affine", 15)
_INTEGER_SCALES = (
    _CHANNEL,
    _group_scales(128, "bfloat16", under_two=True),
    *(
        _group_scales(depth, dtype, zeros)
        for depth in (128, 32)
        for dtype in ("float16", "bfloat16")
        for zeros in (False, True)
    ),
    _AFFINE,
)

# Each code, and the scales that go with it. A weight takes the first of those that holds it.
_TABLE = {
    Code("int4", "Int<4>", "int_code.cuh", 4, to_floats=9, to_bytes=3): _INTEGER_SCALES,
    Code("int8", "Int<8>", "int_code.cuh", 8, to_floats=10, to_bytes=0): _INTEGER_SCALES,
}

FORMATS = {
    format.name: format
    for format in (Format(code, scales) for code, row in _TABLE.items() for scales in row)
}


def format_of(code: str, group_size: int, planes: Planes, under_two: bool = False) -> Format:
    """Of a packed weight, whose `group_size` is 0 if it has one scale per channel."""
    return next(
        format
        for format in FORMATS.values()
        if format.code.name == code and format.scales.holds(group_size, planes, under_two)
    )


def general_format(format: Format) -> Format:
    """The slower format whose kernels read the same packed bytes, and those of many others."""
    general = FORMATS.get(f"{format.code.name}_{_AFFINE.name}")
    return format if general is None or format.scales is _CHANNEL else general


def record_bytes(planes: Planes) -> int:
    """Of one group of one strip."""
    return STRIP * sum(_TYPE_BYTES[dtype] for dtype in planes)
