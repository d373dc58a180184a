"""What a checkpoint asks to be done to activations, and the notice of what mixgemm leaves out."""

import warnings
from collections.abc import Collection

from mixgemm.arrays.quantized_activations import QUANTIZERS
from mixgemm.checkpoints.config import Settings


def available(mode: str | None) -> str | None:
    """`mode`, if it is one of `linear`'s choices of `quantize_input`."""
    return mode if mode in QUANTIZERS else None


def warn_of_unrounded(settings: Settings, keys: Collection[str]) -> None:
    """The weights are exact either way, so leaving this rounding out only adds precision."""
    if keys:
        warnings.warn(
            f"{settings.file}: mixgemm reads the weights, but does not quantize "
            f"activations as {' and '.join(sorted(keys))} would",
            stacklevel=3,
        )
