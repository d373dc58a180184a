"""Element types go by their NumPy names, which all three frameworks share."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

HALF_TYPES = ("float16", "bfloat16")
FLOAT_TYPES = (*HALF_TYPES, "float32", "float64")


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@cache
def dtype_name(dtype: Any) -> str:
    """The name of a NumPy, CuPy or PyTorch type, or of a type given as text."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return str(dtype)
