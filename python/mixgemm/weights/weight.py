"""A quantized weight, packed for the device that holds it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mixgemm.arrays import (
    CPU,
    Array,
    Framework,
    device_name,
    framework_of,
    resolve_device,
    to_numpy,
    view_of,
)
from mixgemm.arrays.adoption import adopt
from mixgemm.weights import cpu_storage, gpu_storage
from mixgemm.weights.expansion import expand
from mixgemm.weights.layout import WeightLayout
from mixgemm.weights.plain import PlainWeight, is_integer
from mixgemm.weights.validation import check_plain_weight


class QuantizedWeight:
    """An immutable [N, K] matrix of integer, FP4 or FP8 codes with their scales.

    Make one with `quantize`, `QuantizedWeight.from_codes` or `load`.
    """

    def __init__(self, storage: Array, layout: WeightLayout) -> None:
        view = view_of(storage, "storage", ("uint8",))
        if view[1:3] != ((layout.nbytes,), (1,)) or (view.device == CPU) != (not layout.packing):
            raise ValueError(
                f"storage of shape {view.shape} on {device_name(view.device)} was not packed as "
                f"{layout}; move a weight with its own to()"
            )
        self._storage = storage
        self._layout = layout
        self._pointer = view.pointer
        self._device = view.device
        self._form = f"{layout.text} on {view.device}"  # shared by weights that run alike

    @staticmethod
    def from_codes(
        codes: Array,
        scales: Array | None,
        *,
        bits: int,
        group_size: int | None,
        zeros: Array | None = None,
        offsets: Array | None = None,
        group_index: Array | None = None,
        code_type: str = "int",
        global_scale: float | Array = 1.0,
        super_scales: Array | None = None,
        super_offsets: Array | None = None,
        device: object = "auto",
    ) -> "QuantizedWeight":
        """Packs `W = (codes - zeros) * scales + offsets`.

        `codes` is uint8 [N, K]; `scales`, `zeros` and `offsets` are [N, groups]. `zeros` defaults
        to 0 when `offsets` is given, else to `2**(bits-1)`; `scales=None` means the bare integers.
        `group_index` [K] assigns columns to groups, which otherwise run consecutively.

        With `code_type` "e2m1" or "e4m3", codes are the bit patterns of floats, and
        `W = value(codes) * scales * global_scale`. That factor is a number, or one per channel.

        With float16 `super_scales` and `super_offsets` [N, ceil(K / 256)], `scales` and `offsets`
        are small integers that these multiply, as in GGUF's Q2_K to Q6_K.
        """
        place = place_of(codes, "codes", device)
        given = PlainWeight(
            adopt(codes, "codes"),
            scales,
            bits,
            group_size,
            zeros=zeros,
            offsets=offsets,
            group_index=group_index,
            code_type=code_type,
            global_scale=global_scale,
            super_scales=super_scales,
            super_offsets=super_offsets,
        )
        return pack_weight(check_plain_weight(given, place), place, framework_of(given.codes))

    @property
    def shape(self) -> tuple[int, int]:
        return self._layout.n, self._layout.k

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
        return self._layout.nbytes

    @property
    def device(self) -> str:
        return device_name(self._device)

    def dequantize(self, *, rows: slice = slice(None), out: Array | None = None) -> Array:
        """The values of a slice of rows: as a float32 NumPy array, or rounded once into `out`.

        `out` is float16, bfloat16 or float32. On the weight's GPU, one kernel fills it on the
        current stream of its framework, without synchronizing.
        """
        return expand(self._storage, self._layout, rows, out)

    def to_codes(self) -> dict[str, Any]:
        """The keyword arguments of `from_codes` that give this weight, as NumPy arrays."""
        return plain_on_host(self).arguments()

    def to(self, device: object) -> "QuantizedWeight":
        """This weight on `device`; itself if it is already there."""
        return move_weight(
            self, place_of(self._storage, "storage", device), framework_of(self._storage)
        )

    def shard(self, rank: int, world_size: int, *, axis: int) -> "QuantizedWeight":
        """Part `rank` of `world_size` along N (axis 0) or K (axis 1), cut as `array_split` cuts."""
        if not is_integer(axis) or not -2 <= axis <= 1:
            raise ValueError(f"axis={axis!r}: use 0 to split N, or 1 to split K")
        part = shard_slice(self.shape[axis], rank, world_size)
        framework = framework_of(self._storage)
        whole = unpack_weight(self, framework)
        plain = whole.slice_columns(part, framework) if axis % 2 else whole.slice_rows(part)
        return pack_weight(plain, self._device, framework)

    def __repr__(self) -> str:
        code = "" if self.code_type == "int" else f"code_type={self.code_type!r}, "
        return (
            f"QuantizedWeight(shape={self.shape}, bits={self.bits}, {code}"
            f"group_size={self.group_size}, device={self.device!r})"
        )

    def __reduce__(self) -> tuple[Callable[[], "QuantizedWeight"], tuple[()]]:
        """Pickles in plain order. A GPU weight returns to the reader's GPU, or else its CPU."""
        device = "cpu" if self._device == CPU else "auto"
        return partial(QuantizedWeight.from_codes, **self.to_codes(), device=device), ()

    def __deepcopy__(self, memo: object) -> "QuantizedWeight":
        return _copy_weight(self, self._device, framework_of(self._storage))


def shard_slice(length: int, rank: int, world_size: int) -> slice:
    if not is_integer(world_size) or not 1 <= world_size <= length:
        raise ValueError(f"world_size={world_size!r}: use 1 to {length}, the axis's length")
    if not is_integer(rank) or not 0 <= rank < world_size:
        raise ValueError(f"rank={rank!r}: use 0 to {world_size - 1}")
    size, longer = divmod(length, world_size)
    return slice(*(r * size + min(r, longer) for r in (rank, rank + 1)))


def place_of(array: Array, name: str, device: object) -> int:
    """Where a weight made from the argument called `name` goes, given a `device=` argument."""
    origin = view_of(adopt(array, name), name).device
    return resolve_device(device, None if isinstance(array, np.ndarray) else origin)


def pack_weight(plain: PlainWeight, device: int, framework: Framework) -> QuantizedWeight:
    if device != CPU:
        return QuantizedWeight(*gpu_storage.pack(plain, device, framework))
    storage, layout = cpu_storage.pack(plain)
    return QuantizedWeight(framework.wrap(storage), layout)


def unpack_weight(weight: QuantizedWeight, framework: Framework) -> PlainWeight:
    """The plain arrays, on the weight's device. On a GPU, `framework` owns and orders them."""
    storage, layout = storage_of(weight)
    if weight._device == CPU:
        return cpu_storage.unpack(to_numpy(storage), layout)
    return gpu_storage.unpack(storage, layout, framework)


def plain_on_host(weight: QuantizedWeight) -> PlainWeight:
    framework = framework_of(weight._storage)
    plain = unpack_weight(weight, framework)
    return plain if weight._device == CPU else gpu_storage.to_host(plain, framework)


def move_weight(weight: QuantizedWeight, device: int, framework: Framework) -> QuantizedWeight:
    """`weight` on `device`, in memory that `framework` owns."""
    if device == weight._device and framework is framework_of(weight._storage):
        return weight
    return _copy_weight(weight, device, framework)


def _copy_weight(weight: QuantizedWeight, device: int, framework: Framework) -> QuantizedWeight:
    storage, layout = storage_of(weight)
    if device == weight._device == CPU:
        return QuantizedWeight(framework.wrap(to_numpy(storage).copy()), layout)
    if CPU in (device, weight._device):
        return pack_weight(plain_on_host(weight), device, framework)
    return QuantizedWeight(gpu_storage.clone(storage, device, framework), layout)


def storage_of(weight: QuantizedWeight) -> tuple[Array, WeightLayout]:
    """The flat uint8 array and its description: the constructor's arguments."""
    return weight._storage, weight._layout
