"""Element types go by their NumPy names, which all three frameworks share."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

HALF_TYPES = ("float16", "bfloat16")
FLOAT_TYPES = (*HALF_TYPES, "float32", "float64")
FLOAT8_TYPES = ("float8_e4m3fn", "float8_e8m0fnu")


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def dtype_name(dtype: Any) -> str:
    """The name of a NumPy, CuPy or PyTorch type, or of a type given as text."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return str(dtype)
