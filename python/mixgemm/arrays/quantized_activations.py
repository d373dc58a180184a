"""Activations as int8 or FP8 codes with float32 scales. On a GPU, in the kernels' order."""

import math
from typing import Any, NamedTuple

import numpy as np

from mixgemm.arrays import (
    CPU,
    Array,
    Framework,
    HostArray,
    device_name,
    framework_of,
    native,
    view_of,
)
from mixgemm.arrays.operands import GpuOperation, host_rows, round_up

BLOCK_SIZE = 128
CODE_DTYPES = {"int": "int8", "e4m3": "uint8"}  # FP8 codes are raw bit patterns


class Quantizer(NamedTuple):
    code_type: str  # a key of CODE_DTYPES
    block_size: int | None


# By the values of `quantize_input`.
QUANTIZERS = {
    "int8_row": Quantizer("int", None),
    "int8_block128": Quantizer("int", BLOCK_SIZE),
    "fp8_row": Quantizer("e4m3", None),
    "fp8_block128": Quantizer("e4m3", BLOCK_SIZE),
}


class QuantizedActivations:
    """Quantized activations for `linear`: x is about its code's value times its block's scale.

    `shape` and `dtype` are those of x, and `block_size` is 128, or None for one scale per row.
    """

    def __init__(
        self,
        codes: Array,
        scales: Array,
        shape: tuple[int, ...],
        dtype: Any,
        block_size: int | None,
    ) -> None:
        # Plain on the CPU. On a GPU, as `Activations` in core/problem.h: see gpu_shapes.
        self._codes = codes
        self._scales = scales
        self.shape = shape
        self.dtype = dtype
        self.block_size = block_size

    @property
    def code_type(self) -> str:
        """Either "int", for int8 codes, or "e4m3", for FP8 bit patterns in uint8."""
        return "int" if view_of(self._codes).dtype == CODE_DTYPES["int"] else "e4m3"

    @property
    def codes(self) -> Array:
        """[..., K]. On a GPU, each access copies them out of the kernels' order."""
        packed = view_of(self._codes)
        if packed.device == CPU:
            return self._codes
        call = GpuOperation.beside(self._codes, packed)
        codes, plain = call.result(self.shape, packed.dtype)
        if plain.rows:
            native().gather_codes(
                packed, plain.pointer, self.shape[-1], call.stream, from_packed=True
            )
        return codes

    @property
    def scales(self) -> Array:
        """float32 [..., blocks]."""
        stored = view_of(self._scales)
        if stored.device == CPU or self.block_size is None:
            return self._scales
        call = GpuOperation.beside(self._scales, stored)
        scales, plain = call.result((*self.shape[:-1], stored.shape[0]), "float32")
        if plain.rows:
            to = call.matrix(plain)
            transposed = stored._replace(shape=to.shape, strides=stored.strides[::-1])
            native().copy_view(to, transposed, call.stream)
        return scales

    def __repr__(self) -> str:
        return (
            f"QuantizedActivations(shape={self.shape}, dtype={self.dtype}, "
            f"block_size={self.block_size}, code_type={self.code_type!r}, "
            f"device={device_name(view_of(self._codes).device)!r})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_plain, (self.codes, self.scales, self.dtype, self.block_size)


def storage_of(xq: QuantizedActivations) -> tuple[Array, Array]:
    """The codes and scales as they are kept, which on a GPU is as the products read them."""
    return xq._codes, xq._scales


def upload(xq: QuantizedActivations, framework: Framework, device: int) -> QuantizedActivations:
    """A blocking copy on a GPU, in `framework`'s memory and on its current stream."""
    call = GpuOperation(framework, device)
    codes_shape, scales_shape = gpu_shapes(xq.shape, xq.block_size)
    plain = framework.from_numpy(host_rows(xq.codes), device)
    codes, packed = call.result(codes_shape, CODE_DTYPES[xq.code_type])
    if packed.rows:
        native().gather_codes(
            framework.view(plain), packed.pointer, codes_shape[1], call.stream, to_packed=True
        )
    scales: HostArray = host_rows(xq.scales)
    if xq.block_size is not None:
        scales = np.pad(scales.T, ((0, 0), (0, scales_shape[1] - packed.rows)))
    stored = framework.from_numpy(scales.reshape(scales_shape), device)
    return QuantizedActivations(codes, stored, xq.shape, xq.dtype, xq.block_size)


def gpu_shapes(
    shape: tuple[int, ...], block_size: int | None
) -> tuple[tuple[int, int], tuple[int, ...]]:
    """Of the codes, padded to whole blocks, and the scales, whose blocks are transposed."""
    m, padded_k = math.prod(shape[:-1]), round_up(shape[-1], BLOCK_SIZE)
    if block_size is None:
        return (m, padded_k), (*shape[:-1], 1)
    return (m, padded_k), (padded_k // BLOCK_SIZE, round_up(m, 4))


def _from_plain(
    codes: Array, scales: Array, dtype: Any, block_size: int | None
) -> QuantizedActivations:
    view, framework = view_of(codes), framework_of(codes)
    if view.device == CPU:
        return QuantizedActivations(codes, scales, view.shape, dtype, block_size)
    on_host = framework.to_numpy(codes), framework.to_numpy(scales)
    xq = QuantizedActivations(*on_host, view.shape, dtype, block_size)
    return upload(xq, framework, view.device)
