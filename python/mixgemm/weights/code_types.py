"""What a code stands for: an integer, or the bit pattern of a small float."""

from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from mixgemm.arrays import HostArray

INTEGER_BITS = (2, 3, 4, 5, 6, 8)
E4M3_NAN = 0x7F  # with either sign


class FloatCode(NamedTuple):
    bits: int
    dtype: Any
    largest: float


FLOAT_CODES = {
    "e2m1": FloatCode(4, ml_dtypes.float4_e2m1fn, 6.0),
    "e4m3": FloatCode(8, ml_dtypes.float8_e4m3fn, 448.0),
}


def check_code_type(code_type: Any, bits: int) -> None:
    if not isinstance(code_type, str) or code_type not in ("int", *FLOAT_CODES):
        raise ValueError(f'code_type={code_type!r}: use "int", "e2m1" or "e4m3"')
    if code_type != "int" and bits != FLOAT_CODES[code_type].bits:
        needed = FLOAT_CODES[code_type].bits
        raise ValueError(f"bits={bits}: code_type={code_type!r} needs bits={needed}")


def code_name(code_type: str, bits: int) -> str:
    """As the catalog and messages name a code: "int3" or "e2m1"."""
    return f"int{bits}" if code_type == "int" else code_type


@cache
def code_values(code_type: str) -> HostArray:
    """The float32 value of each bit pattern of a float code."""
    code = FLOAT_CODES[code_type]
    patterns: HostArray = np.arange(1 << code.bits, dtype=np.uint8).view(code.dtype)
    return patterns.astype(np.float32)


def round_to_codes(values: HostArray, code_type: str) -> HostArray:
    """Rounds to nearest even, and saturates."""
    code = FLOAT_CODES[code_type]
    codes: HostArray = values.clip(-code.largest, code.largest).astype(code.dtype).view(np.uint8)
    return codes
