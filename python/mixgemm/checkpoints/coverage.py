"""Which of a model's weights stay float, and how the user is told."""

import enum
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tqdm import tqdm

OUTPUT_LAYER = "lm_head"

_WARNING_SHARE = 0.05
_NAMES_SHOWN = 8


class Reason(enum.Enum):
    """Why a weight is float."""

    SKIPPED = "skipped"
    EMBEDDING = "an embedding"
    ROUTER = "an expert router"
    ADAPTER = "part of an adapter"
    UNTRAINED = "not in the checkpoint"
    EXPERTS = "stacked experts with a gate or a layout of their own"
    UNLIKE_EXPERTS = "the layer's experts differ in format"
    NOT_LINEAR = "not in a linear layer"
    CUSTOM_LAYER = "a linear layer with code of its own"
    READ_BY_OWNER = "its owner reads the weight as a tensor"
    FLOAT32 = "the model keeps it in float32"
    REARRANGED = "transformers rearranges it in a way that codes cannot follow"


# Users expect these to stay float, so they cause no warning.
_EXPECTED = (Reason.SKIPPED, Reason.EMBEDDING, Reason.ROUTER, Reason.ADAPTER, Reason.UNTRAINED)


class FloatWeight(NamedTuple):
    name: str
    size: int  # In elements.
    reason: Reason


class Role(NamedTuple):
    """What a stored matrix is to its model."""

    reason: Reason | None  # None if it is to be quantized.
    names: Iterable[str]  # The parameters that it fills.
    transposed: bool


def matches(name: str, pattern: str) -> bool:
    """Whether a `skip` pattern matches whole, consecutive parts of a dotted name."""
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def report(quantized: Sequence[int], left: Sequence[FloatWeight], before: int, after: int) -> str:
    """Returns a summary, and warns if much stayed float unexpectedly.

    `quantized` has each quantized layer's number of elements; `before` and `after` are in bytes.
    """
    sizes = f"{in_bytes(before)} to {in_bytes(after)}"
    total = max(1, sum(quantized) + sum(weight.size for weight in left))
    unexpected = [weight for weight in left if weight.reason not in _EXPECTED]
    size = sum(weight.size for weight in unexpected)
    if size > _WARNING_SHARE * (size + sum(quantized)):
        warnings.warn(
            f"{size / total:.0%} of the weights could not be quantized and stay float, so the "
            f"model went from {sizes}: {listing(unexpected, total)}",
            stacklevel=4,
        )
    summary = f"quantized {len(quantized)} layers, {sum(quantized) / total:.0%} of the weights"
    return f"{summary}: {sizes}" + (f"; still float: {listing(left, total)}" if left else "")


def listing(weights: Iterable[FloatWeight], total: int) -> str:
    """The largest weights with their shares of `total`. A name stands for all its blocks."""
    sizes: Counter[tuple[str, Reason]] = Counter()
    for name, size, reason in weights:
        sizes[re.sub(r"(?<=\.)\d+(?=\.)", "*", name).removesuffix(".weight"), reason] += size
    entries = [
        f"{name!r} ({size / total:.0%}, {reason.value})"
        for (name, reason), size in sizes.most_common(_NAMES_SHOWN)
    ]
    more = len(sizes) - len(entries)
    return ", ".join(entries) + (f" and {more} more" if more else "")


def in_bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B")
