"""A layer's kernel and tile for each number of tokens, in the form that the native module takes."""

from typing import Any

from mixgemm.arrays import native
from mixgemm.dispatch import Gpu, Problem, Tile, choose_tile
from mixgemm.dispatch.choice import chooser
from mixgemm.dispatch.legal import tile_kernels
from mixgemm.dispatch.resources import max_fused_tokens
from mixgemm.gpu import kernels


class Gemms:
    """`tile` is the caller's, or None. `readable` says that the GEMM can read x as it lies."""

    def __init__(self, layer: Problem, gpu: Gpu, device: int, tile: Any, readable: bool) -> None:
        self._layer, self._gpu, self._device = layer, gpu, device
        named = None if tile is None else choose_tile(layer, gpu, tile)
        self._choose = chooser(layer, gpu) if named is None else lambda m: named
        self._kernels = tile_kernels(layer, gpu)
        self._may_fuse = readable and layer.quantized_input
        self._bound: dict[tuple[Tile, bool], Any] = {}

    def for_rows(self, m: int) -> tuple[Any, bool]:
        """The native Gemm, and whether it quantizes its own input."""
        tile, gpu = self._choose(m), self._gpu
        fuses = self._may_fuse and m <= max_fused_tokens(
            tile, self._kernels[tile], self._layer, gpu
        )
        if (gemm := self._bound.get((tile, fuses))) is None:
            kernel = self._kernels[tile]
            kernel = (fuses and kernel.fusing_the_quantizer()) or kernel
            gemm = native().Gemm(
                kernels.load(kernel, gpu, self._device), kernel.spec, tile, gpu.hopper
            )
            self._bound[tile, fuses] = gemm
        return gemm, fuses
