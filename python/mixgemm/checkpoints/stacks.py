"""Experts that a file stacks into one tensor. Expert 3 of STACK becomes the layer STACK.3."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mixgemm.checkpoints import limits
from mixgemm.checkpoints.stored import Layer, StoredTensor


def unstack(
    name: str, parts: Sequence[StoredTensor], read_layer: Callable[..., Layer]
) -> dict[str, Layer]:
    """`read_layer` is given one expert's slice of each of `parts`."""
    count = parts[0].shape[0] if parts[0].shape else 0
    if not 0 < count <= limits.EXPERTS:
        raise parts[0].error(f"stacks {count:,} experts, and the limit is 1 to {limits.EXPERTS:,}")
    for part in parts:
        if part.shape[:1] != (count,):
            raise part.error(f"has shape {list(part.shape)}, but there are {count} experts")
    layers = (read_layer(*(part.slice(index) for part in parts)) for index in range(count))
    return {f"{name}.{index}": replace(layer, stack=name) for index, layer in enumerate(layers)}
