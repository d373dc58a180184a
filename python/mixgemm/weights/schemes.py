"""The options that say how to quantize, which `quantize` and all that build on it share."""

from typing import Any, NamedTuple

from mixgemm.weights.code_types import FLOAT_CODES, code_name
from mixgemm.weights.plain import check_format


class FloatFormat(NamedTuple):
    code_type: str
    group_size: int | None
    scale_type: str
    block_channels: int = 1  # how many neighbouring channels share each scale


FLOAT_FORMATS = {
    "mxfp4": FloatFormat("e2m1", 32, "float8_e8m0fnu"),
    "nvfp4": FloatFormat("e2m1", 16, "float8_e4m3fn"),
    "fp8": FloatFormat("e4m3", None, "float32"),
    "fp8_block": FloatFormat("e4m3", 128, "float32", block_channels=128),
}


class _Default(int):
    """A default value, which a format may replace. It must agree with one that the caller gave."""


DEFAULT_BITS: int = _Default(4)
DEFAULT_GROUP_SIZE: int = _Default(128)


class Scheme(NamedTuple):
    """Checked keyword arguments of `quantize`."""

    bits: int
    group_size: int | None
    symmetric: bool = True
    format: str | None = None

    @property
    def code_type(self) -> str:
        return FLOAT_FORMATS[self.format].code_type if self.format else "int"

    @property
    def code_name(self) -> str:
        return code_name(self.code_type, self.bits)

    def __str__(self) -> str:
        groups = f"groups of {self.group_size}" if self.group_size else "per channel"
        return self.format or f"{self.code_name} {groups}"


def check_scheme(bits: Any, group_size: Any, symmetric: bool, format: Any) -> Scheme:
    checked = check_format(bits, group_size)
    if format is None:
        return Scheme(*checked, symmetric)
    if not isinstance(format, str) or format not in FLOAT_FORMATS:
        raise ValueError(f"format={format!r}: use {', '.join(map(repr, FLOAT_FORMATS))} or None")
    fixed = FLOAT_FORMATS[format]
    scheme = Scheme(FLOAT_CODES[fixed.code_type].bits, fixed.group_size, True, format)
    for name, given in (("bits", bits), ("group_size", group_size), ("symmetric", symmetric)):
        if not isinstance(given, _Default) and given != (value := getattr(scheme, name)):
            raise ValueError(f"{name}={given!r}: format={format!r} fixes {name}={value!r}")
    return scheme
