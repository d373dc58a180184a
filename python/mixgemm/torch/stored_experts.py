"""Which of a checkpoint's quantized layers make up each stack of experts, and reading them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mixgemm.torch.mixtures import Mixture
from mixgemm.torch.packed_stack import Arrangement, in_torch, stack_for_torch
from mixgemm.torch.renaming import Conversion, conversions_for, labelled_rows
from mixgemm.torch.stored_layers import StoredLayers
from mixgemm.weights.experts import QuantizedExperts
from mixgemm.weights.weight import QuantizedWeight

# A stacked tensor's experts are the layers STACK.0, STACK.1, ..., with the stack's order of rows.
_STACKED = re.compile(r"(?P<stack>.+)\.(?P<expert>\d+)\.weight")
# Quantizers give each expert its own layers, even in models that transformers stores stacked.
_ONE_BY_ONE = re.compile(
    r"(?P<owner>.+)\.(?P<expert>\d+)\.(?P<part>gate|up|down)_proj\.(?P<kind>weight|bias)"
)
_PARTS = {"gate": ("gate_up_proj", 0), "up": ("gate_up_proj", 1), "down": ("down_proj", 0)}


@dataclass
class Stacking(Conversion):
    """A conversion that transformers lacks: layers, or their biases, joined into a stack."""

    experts: list[list[str]] = field(default_factory=list)  # the keys of each
    arrangement: Arrangement = Arrangement()  # noqa: RUF009 (it is immutable)

    @property
    def pattern(self) -> str:
        """Matches the start of its stored tensors' names."""
        return rf"^{re.escape(self.experts[0][0].rpartition('.0.')[0])}\.\d"

    def run(self, model: Any, read: Callable[[str], Tensor]) -> dict[str, Tensor]:
        values = torch.stack([torch.cat([read(key) for key in keys]) for keys in self.experts])
        if values.ndim == 2:
            order = self.arrangement._replace(transposed=False)
            return {self.target: order.for_model(values[..., None])[..., 0]}
        return {self.target: self.arrangement.for_model(values)}


def stackings_for(
    model: Any, transforms: Sequence[Any], mixtures: list[Mixture], keys: Iterable[str]
) -> list[Stacking]:
    """The stacks among the stored `keys`, for which transformers' conversions had no use."""
    arrangements = {key: order for each in mixtures for key, order in each.stacks.items()}
    arrangements |= {f"{key}_bias": order for key, order in arrangements.items()}
    # The members of each tensor that a float checkpoint might have had, by expert and by part.
    members: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    stacked = set()
    for key in keys:
        if match := _STACKED.fullmatch(key):
            for name in match["stack"], f"{match['stack']}.weight":
                members[name][int(match["expert"]), 0] = key
                stacked.add(name)
        elif match := _ONE_BY_ONE.fullmatch(key):
            stack, part = _PARTS[match["part"]]
            name = f"{match['owner']}.{stack}" + "_bias" * (match["kind"] == "bias")
            members[name][int(match["expert"]), part] = key

    stackings = []
    for conversion in conversions_for(model, transforms, members) if mixtures else ():
        name = next(iter(conversion.sources))
        order = arrangements.get(conversion.target)
        if order is None or not conversion.at_most_transposes:
            continue
        experts: dict[int, list[str]] = defaultdict(list)
        for (expert, _), key in sorted(members[name].items()):
            experts[expert].append(key)
        if missing := set(range(len(experts))) - experts.keys():
            raise ValueError(f"the checkpoint lacks expert {min(missing)} of {name!r}")
        order = order._replace(interleaved=False) if name in stacked else order
        sources = dict.fromkeys(members[name].values())
        stackings.append(Stacking(conversion.target, None, sources, [*experts.values()], order))
    return stackings


def mark_transposed(
    model: Any, stored: StoredLayers, mixtures: list[Mixture], stackings: list[Stacking]
) -> None:
    """FP8 files keep a stack as [E, K, N] if the float checkpoint did.

    Only the shapes tell, but a layer's two stacks are never both square.
    """
    whole = {each.target: each for each in stackings if _STACKED.fullmatch(each.experts[0][0])}

    def is_reversed(stacking: Stacking) -> bool:
        wanted = model.get_parameter(stacking.target).shape[1:]
        n, k = wanted[::-1] if stacking.arrangement.transposed else wanted
        return bool(n != k and stored.shapes[stacking.experts[0][0]] == (k, n))

    for mixture in mixtures:
        pair = [whole[key] for key in mixture.stacks if key in whole]
        if any(map(is_reversed, pair)):
            for key in (key for stacking in pair for key in stacking.sources):
                stored.mark_transposed(key)


def read_stack(
    model: Any,
    stored: StoredLayers,
    conversion: Conversion,
    target: str,
    arrangement: Arrangement,
    device: torch.device,
) -> QuantizedExperts | None:
    """Reads an expert at a time. None if their layers are not all quantized, and alike."""
    keys = list(conversion.sources)
    is_quantized = stored.names.keys() >= set(keys)
    if not is_quantized or (labels := conversion.row_labels(model, stored.shapes)) is None:
        return None
    rows_by_expert = arrangement.for_kernels(labels[target])
    if rows_by_expert.shape[2] != 1:  # The conversion transposes the layers.
        return None

    def expert(rows: Tensor) -> QuantizedWeight:
        numbers = rows.real.long().unique().tolist()
        return labelled_rows(
            rows, {n: in_torch(stored.quantized(keys[n], device)) for n in numbers}
        )

    try:
        return stack_for_torch(map(expert, rows_by_expert), len(rows_by_expert))
    except ValueError:
        return None
