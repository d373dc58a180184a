"""A `CodedWeight` as Humming takes it, for dense layers and experts."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.harness.coded_weights import CodedWeight, pack_bits
from bench.harness.formats import WeightFormat
from bench.harness.weights import DTYPE
from bench.peers.vllm_functions import input_block

_PAD_N, _PAD_K = 256, 128  # the multiples that vLLM asks for
_SILU_GATE = {"activation_type": "binary_split", "activation_impl": "a / (1.0f + __expf(-a)) * b"}


def _weight_config(format: WeightFormat) -> dict[str, Any]:
    codes = {"int": f"int{format.bits}", "e2m1": "float4e2m1", "e4m3": "float8e4m3"}
    scales: dict[str, dict[str, Any]] = {
        "bfloat16": {},
        "float8_e8m0fnu": {"scale_dtype": "float8e8m0"},
        "float8_e4m3fn": {"scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
        "float32": {"group_size_n": format.block_channels},
    }
    return {
        "dtype": codes[format.code_type],
        "group_size": format.group_size or 0,
        "has_zero_point": format.zero_points,
        **scales[format.scale_type],
    }


def _loaded_layer(w: CodedWeight) -> Any:
    from humming.layer import HummingLayer

    format, inputs = w.format, None
    if format.quantize_input:
        inputs = {"dtype": "float8e4m3", "group_size": input_block(format.quantize_input)}
    with w.codes.device:
        layer = HummingLayer(
            w.n, w.k, _weight_config(format), inputs, _PAD_N, _PAD_K, *w.experts, torch_dtype=DTYPE
        )
    tensors = {
        "weight": w.packed(),
        "weight_scale": w.scales.to(w.scale_type),
        "weight_scale_2": torch.tensor([w.factor]),  # ignored where the format has none
    }
    if w.zeros is not None:
        tensors["zero_point"] = pack_bits(w.zeros.mT, format.bits).mT
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer


class HummingWeight:
    """With Humming's own choice of tile for each number of `rows`, and no other compiled."""

    def __init__(
        self, w: CodedWeight, rows: Sequence[int], pdl: bool, gemm_type: str = "dense"
    ) -> None:
        from humming.tune import get_heuristics_config

        layer = _loaded_layer(w)
        self._config, self._pdl = layer.humming_config, pdl
        zeros = [layer.zero_point.data] if w.format.zero_points else []
        self.tensors = layer.weight.data, layer.weight_scale.data, *zeros
        self.tiles = {
            m: get_heuristics_config(self._config, m, gemm_type=gemm_type) | {"use_pdl": pdl}
            for m in rows
        }
        self._options = {
            "weight_scale_2": getattr(layer, "weight_scale_2", None),
            "locks": layer.locks,
            "compute_config": json.dumps({"gemm_type": gemm_type}),
            "tuning_config": json.dumps([(m - 1, m, tile) for m, tile in self.tiles.items()]),
        }

    def __call__(self, x: Tensor, *copy: Tensor, gated: bool = False, **routing: Any) -> Any:
        """Multiplies by `tensors`, or by a `copy` of them.

        If `gated`, x holds gate and up, and one kernel applies SiLU and quantizes.
        """
        from humming.forward import humming_forward, may_process_input

        gate = _SILU_GATE if gated else {}
        x, block_scales, row_scales = may_process_input(self._config, x, use_pdl=self._pdl, **gate)
        scales = row_scales if block_scales is None else block_scales
        return humming_forward(
            self._config, x, *(copy or self.tensors), input_scale=scales, **self._options, **routing
        )
