"""The weights of a layer's experts, packed in one allocation."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

from mixgemm.arrays import CPU, Array, Framework, device_name, framework_of, view_of
from mixgemm.weights.joining import join_rows
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.plain import is_integer
from mixgemm.weights.stacking import Stacker, expert_in, expert_stride
from mixgemm.weights.weight import (
    QuantizedWeight,
    move_weight,
    place_of,
    shard_slice,
)


class QuantizedExperts:
    """An immutable stack [E, N, K] of quantized weights of one format. Make one with `stack`."""

    def __init__(self, storage: Array, layout: WeightLayout) -> None:
        view, stride = view_of(storage, "storage", ("uint8",)), expert_stride(layout)
        count, extra = divmod(view.shape[0], stride) if view.strides == (1,) else (0, 0)
        if not count or extra or (view.device == CPU) != (not layout.packing):
            raise ValueError(
                f"storage of shape {view.shape} on {device_name(view.device)} is not a stack of "
                f"{layout}; move experts with their own to()"
            )
        self._storage = storage
        self._layout = layout
        self._count = count
        self._pointer = view.pointer
        self._device = view.device
        self._form = f"{count} of {layout.text} on {view.device}"  # shared by stacks that run alike

    @staticmethod
    def stack(
        weights: Iterable[QuantizedWeight], *, count: int | None = None
    ) -> "QuantizedExperts":
        """Copies weights of one shape, device, bit width and group size into a stack.

        Every value is kept exactly, as by `concatenate`. Given their `count`, the weights are taken
        one at a time, so those of a generator never exist all at once.
        """
        if count is None:
            weights = list(weights)
            count = len(weights)
        elif not is_integer(count) or count < 1:
            raise ValueError(f"count={count!r}: use the number of weights")
        remaining, stacker = iter(weights), None
        for weight in itertools.islice(remaining, count):
            if stacker is None:
                stacker = Stacker(weight, count)
            else:
                stacker.append(weight)
        if stacker is None:
            raise ValueError("weights is empty; pass at least one QuantizedWeight")
        if stacker.filled < count or list(itertools.islice(remaining, 1)):
            found = stacker.filled if stacker.filled < count else "more"
            raise ValueError(f"count={count}, but weights holds {found}")
        return QuantizedExperts(stacker.storage, stacker.layout)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self._count, self._layout.n, self._layout.k

    @property
    def bits(self) -> int:
        return self._layout.bits

    @property
    def code_type(self) -> str:
        return self._layout.code_type

    @property
    def group_size(self) -> int | None:
        return self._layout.group_size

    @property
    def nbytes(self) -> int:
        return self._count * expert_stride(self._layout)

    @property
    def device(self) -> str:
        return device_name(self._device)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[QuantizedWeight]:
        return (self[index] for index in range(self._count))

    @overload
    def __getitem__(self, index: int) -> QuantizedWeight: ...
    @overload
    def __getitem__(self, index: slice) -> "QuantizedExperts": ...
    def __getitem__(self, index: int | slice) -> "QuantizedWeight | QuantizedExperts":
        """An expert, or a run of consecutive ones, in this stack's own memory."""
        if not isinstance(index, slice):
            if not -self._count <= (position := operator.index(index)) < self._count:
                raise IndexError(f"there is no expert {position} among {self._count}")
            return expert_in(self._storage, self._layout, position % self._count)
        run, stride = range(self._count)[index], expert_stride(self._layout)
        if not run or run.step != 1:
            raise ValueError(f"{index} must select one or more consecutive experts")
        return QuantizedExperts(self._storage[run.start * stride : run.stop * stride], self._layout)

    def to(self, device: object) -> "QuantizedExperts":
        """These experts on `device`; the same object if they are already there."""
        place = place_of(self._storage, "storage", device)
        return move_experts(self, place, framework_of(self._storage))

    def shard(
        self, rank: int, world_size: int, *, axis: int, gated: bool = False
    ) -> "QuantizedExperts":
        """A copy of part `rank` of `world_size`: by expert (axis 0), along N (1) or along K (2).

        With `gated`, a part along N takes its share of each half, so it is a gate and up again.
        """
        if not is_integer(axis) or not -3 <= axis <= 2:
            raise ValueError(f"axis={axis!r}: use 0 to split the experts, 1 for N, or 2 for K")
        axis %= 3
        if gated and (axis != 1 or self.shape[1] % 2):
            raise ValueError(f"gated=True needs axis=1 and an even N, not {axis} of {self.shape}")
        if axis == 0:
            return _mapped(lambda expert: expert, self[shard_slice(len(self), rank, world_size)])
        if gated:
            half = self.shape[1] // 2
            gate = shard_slice(half, rank, world_size)
            up = slice(half + gate.start, half + gate.stop)
            return _mapped(lambda expert: join_rows(expert, gate, up), self)
        return _mapped(lambda expert: expert.shard(rank, world_size, axis=axis - 1), self)

    def __repr__(self) -> str:
        return (
            f"QuantizedExperts(shape={self.shape}, bits={self.bits}, "
            f"group_size={self.group_size}, device={self.device!r})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles in plain order. GPU experts return to the reader's GPU, or else its CPU."""
        codes = [expert.to_codes() for expert in self]
        return from_codes_of_each, (codes, "cpu" if self._device == CPU else "auto")

    def __deepcopy__(self, memo: object) -> "QuantizedExperts":
        return _mapped(lambda expert: expert, self)


def from_codes_of_each(codes: list[dict[str, Any]], device: object) -> QuantizedExperts:
    """Pickles name this function."""
    weights = (QuantizedWeight.from_codes(**arguments, device=device) for arguments in codes)
    return QuantizedExperts.stack(weights, count=len(codes))


def move_experts(experts: QuantizedExperts, device: int, framework: Framework) -> QuantizedExperts:
    """`experts` on `device`, in memory that `framework` owns."""
    if device == experts._device and framework is framework_of(experts._storage):
        return experts
    return _mapped(lambda expert: move_weight(expert, device, framework), experts)


def stack_of(experts: QuantizedExperts) -> tuple[Array, WeightLayout]:
    """The flat uint8 array and the description of one expert: the constructor's arguments."""
    return experts._storage, experts._layout


def _mapped(
    change: Callable[[QuantizedWeight], QuantizedWeight], experts: QuantizedExperts
) -> QuantizedExperts:
    return QuantizedExperts.stack(map(change, experts), count=len(experts))
