"""The weight formats. Each pairs a code type with a scales type from csrc/format/."""

from typing import NamedTuple

CHUNK = 128  # K is packed, and divided among blocks, in chunks of this depth
STRIP = 16  # channels that are packed together

# The types of a record's scales, zero points and offsets; None for those that it lacks. The scales
# are "block" or "two_level" for records of those kinds; csrc/core/layout.h describes them all.
Planes = tuple[str | None, str | None, str | None]

_TYPE_BYTES = {None: 0, "float16": 2, "bfloat16": 2, "float32": 4} | dict.fromkeys(
    ("block", "uint8", "float8_e8m0fnu", "float8_e4m3fn"), 1
)


_FLOAT_TYPES = {
    "float16": ("fp16", "Half"),
    "bfloat16": ("bf16", "Bfloat16"),
    "float32": ("fp32", "float"),
}
_GROUP_NAMES = {128: "group", 32: "small_group", 16: "any_group"}


class Code(NamedTuple):
    name: str
    cxx: str
    header: str
    bits: int
    # Instructions that unpack eight weights to 16-bit floats, and to int8 and E4M3 if exact.
    to_floats: int
    to_bytes: int | None = None
    to_e4m3: int | None = None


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
    record_bytes: int = 0  # if its planes do not tell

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


def _group_scales(depth: int, dtype: str, zeros: bool = False) -> Scales:
    short, cxx = _FLOAT_TYPES[dtype]
    return Scales(
        name=f"{_GROUP_NAMES[depth]}_{short}{'_zeros' * zeros}",
        cxx=f"GroupScales<{depth}, {cxx}, {str(zeros).lower()}>",
        header="group_scales.cuh",
        kind={128: "group_zero" if zeros else "group", 32: "small_group", 16: "affine"}[depth],
        cost={128: 1, 32: 6, 16: 10}[depth],
        planes=(dtype, "uint8" if zeros else None, None),
        group_sizes=(32, 64) if depth == 32 else (),
        depth=depth,
    )


def _offset_scales(depth: int, dtype: str, zeros: bool = False) -> Scales:
    short, cxx = _FLOAT_TYPES[dtype]
    return Scales(
        name=f"{_GROUP_NAMES[depth]}_{short}_{'float_zeros' if zeros else 'offsets'}",
        cxx=f"OffsetScales<{depth}, {cxx}, {str(zeros).lower()}>",
        header="offset_scales.cuh",
        kind="decoded" if depth == 32 else "group_offset",
        cost=13 if depth == 32 else 8,
        planes=(dtype, dtype, None) if zeros else (dtype, None, dtype),
        group_sizes=(32, 64) if depth == 32 else (),
        depth=depth,
    )


def _two_level(depth: int, scale_bits: int, offset_bits: int) -> Scales:
    return Scales(
        name="two_level",
        cxx=f"TwoLevelScales<{depth}, {scale_bits}, {offset_bits}>",
        header="two_level_scales.cuh",
        kind="decoded",
        cost=14 if offset_bits else 11,
        planes=("two_level", None, "two_level" if offset_bits else None),
        group_sizes=(256,),
        record_bytes=STRIP * (32 // depth * (scale_bits + offset_bits) + (4 if offset_bits else 2)),
    )


def _byte_scales(name: str, dtype: str, group_size: int, kind: str, cost: int) -> Scales:
    cxx, planes = f"{name.capitalize()}Scales", (dtype, None, None)
    return Scales(name, cxx, "microscales.cuh", kind, cost, planes, (group_size,))


_CHANNEL = Scales("channel", "ChannelScales", "channel_scales.cuh", "channel", 0)
_AFFINE = Scales("affine", "AffineScales", "affine_scales.cuh", "affine", 15)
_UNDER_TWO = _group_scales(128, "bfloat16")._replace(
    name="group_bf16_under2", cxx="GroupScalesUnderTwo", under_two=True
)
_BLOCK = Scales(
    "block", "BlockScales", "block_scales.cuh", "group", 1, ("block", None, None), depth=128
)
_E8M0 = _byte_scales("e8m0", "float8_e8m0fnu", 32, "small_group", 2)
_E4M3 = _byte_scales("e4m3", "float8_e4m3fn", 16, "small_group", 3)

_GROUPS = tuple(
    _group_scales(depth, dtype, zeros)
    for depth in (128, 32)
    for dtype in _FLOAT_TYPES
    for zeros in (False, True)
)
_INTEGER = (_CHANNEL, _UNDER_TWO, *_GROUPS)
# Offsets, fractional zero points and any multiple of 16 columns, for int4 and int8. Other widths
# leave these to the slower affine kernels.
_UNUSUAL = (
    *(
        _offset_scales(depth, dtype, zeros)
        for depth in (128, 32)
        for dtype in _FLOAT_TYPES
        for zeros in (False, True)
    ),
    *(
        _group_scales(16, dtype, zeros)._replace(kind="decoded")
        for dtype in _FLOAT_TYPES
        for zeros in (False, True)
    ),
)
_ANY_FLOAT = (_CHANNEL, _group_scales(128, "float32"), _group_scales(16, "float32"))


def _int(bits: int, to_floats: int, to_bytes: int) -> Code:
    to_e4m3 = to_floats + 4 if bits <= 4 else None
    return Code(f"int{bits}", f"Int<{bits}>", "int_code.cuh", bits, to_floats, to_bytes, to_e4m3)


# Each code, and the scales that go with it. A weight takes the first of those that holds it.
_TABLE = {
    _int(2, 11, 7): (*_INTEGER, _two_level(16, 4, 4), _AFFINE),
    _int(3, 13, 9): (*_INTEGER, _two_level(16, 6, 0), _AFFINE),
    _int(4, 9, 3): (*_INTEGER, *_UNUSUAL, _two_level(32, 6, 6), _AFFINE),
    _int(5, 17, 11): (*_INTEGER, _offset_scales(32, "float16"), _two_level(32, 6, 6), _AFFINE),
    _int(6, 17, 11): (*_INTEGER, _two_level(16, 8, 0), _AFFINE),
    _int(8, 10, 0): (*_INTEGER, *_UNUSUAL, _AFFINE),
    Code("e2m1", "FloatCode<2, 1>", "float_code.cuh", 4, 17, to_e4m3=7): (
        _E8M0,
        _E4M3,
        *_ANY_FLOAT,
    ),
    Code("e4m3", "FloatCode<4, 3>", "float_code.cuh", 8, 16, to_e4m3=0): (
        _BLOCK,
        _E8M0,
        *_ANY_FLOAT,
    ),
}

FORMATS = {
    format.name: format
    for format in (Format(code, scales) for code, row in _TABLE.items() for scales in row)
}


def format_of(
    code: str, group_size: int, planes: Planes, under_two: bool = False, global_scale: bool = False
) -> Format:
    """Of a packed weight, whose `group_size` is 0 if it has one scale per channel."""
    return next(
        format
        for format in FORMATS.values()
        if format.code.name == code
        and format.scales.holds(group_size, planes, under_two)
        # The decode kernel applies the scales of whole chunks without the channel's own factor.
        and not (global_scale and format.scales.depth == CHUNK)
    )


def general_format(format: Format) -> Format:
    """The slower format whose kernels read the same packed bytes, and those of many others."""
    general = FORMATS.get(f"{format.code.name}_{_AFFINE.name}")
    has_planes = format.scales is not _CHANNEL and not format.scales.record_bytes
    return general if general and has_planes else format


def record_bytes(format: Format, planes: Planes) -> int:
    """Of one group of one strip."""
    return format.scales.record_bytes or STRIP * sum(_TYPE_BYTES[dtype] for dtype in planes)
