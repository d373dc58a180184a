"""`torch.ops.mixgemm.dequantize`: a packed weight's values, as a tensor on its device."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from mixgemm.arrays import View, dtype_name
from mixgemm.arrays.torch_arrays import TORCH
from mixgemm.torch_ops.eager import is_eager_call
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.layout import parse_layout
from mixgemm.weights.weight import QuantizedWeight


def dequantize(storage: Tensor, layout: str, dtype: torch.dtype) -> Tensor:
    """The values [N, K], which are float32 numbers."""
    if dtype == torch.float64:
        return dequantize(storage, layout, torch.float32).double()
    values: Tensor = (_expand if is_eager_call(storage) else _op)(storage, layout, dtype)
    return values


def dequantize_checked(storage: Tensor, layout: str, dtype: torch.dtype) -> Tensor:
    """`dequantize` for a storage that a product has just accepted, in a few microseconds."""
    if storage.is_cuda and dtype != torch.float64 and is_eager_call(storage) and storage.data_ptr():
        return _launcher(layout, dtype, storage.get_device())(storage.data_ptr())
    return dequantize(storage, layout, dtype)


@lru_cache(maxsize=4096)
def _launcher(layout: str, dtype: torch.dtype, device: int) -> Callable[[int], Tensor]:
    parsed = parse_layout(layout)
    shape, strides, name = (parsed.n, parsed.k), (parsed.k, 1), dtype_name(dtype)
    allocate, current_stream = TORCH.allocator(name, device), TORCH.stream_reader(device)
    expand, geometry = native_storage(parsed).expand, View.dense(0, shape, name, device)[1:]

    def launch(packed: int) -> Tensor:
        values: Tensor = allocate(shape, strides)
        expand(packed, 0, View(values.data_ptr(), *geometry), current_stream())
        return values

    return launch


def _empty_values(storage: Tensor, layout: str, dtype: torch.dtype) -> Tensor:
    parsed = parse_layout(layout)
    return storage.new_empty((parsed.n, parsed.k), dtype=dtype)


def _expand(storage: Tensor, layout: str, dtype: torch.dtype) -> Tensor:
    values = _empty_values(storage, layout, dtype)
    QuantizedWeight(storage, parse_layout(layout)).dequantize(out=values)
    return values


_op = torch.library.custom_op("mixgemm::dequantize", _expand, mutates_args=())
_op.register_fake(_empty_values)
