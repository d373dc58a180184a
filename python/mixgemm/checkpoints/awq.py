"""AWQ checkpoints in the GEMM layout."""

from collections.abc import Mapping
from typing import Any

from mixgemm.checkpoints.bit_streams import PackedCodes, unpack_awq
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.gptq import layer_settings
from mixgemm.checkpoints.stored import (
    FLOAT_TYPES,
    WORD_TYPES,
    Layer,
    StoredTensor,
    grouping,
    sibling,
)


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    settings.choice("version", ("gemm",), "gemm")
    settings.choice("format", ("gemm",), "gemm")
    if settings.values.get("backend") in ("llm-awq", "llm_awq"):
        raise settings.error("backend 'llm-awq' has its own layout; mixgemm reads gemm")
    return {name: read_layer(name, tensors, own) for name, own in layer_settings(tensors, settings)}


def read_layer(name: str, tensors: Mapping[str, StoredTensor], settings: Settings) -> Layer:
    settings.choice("bits", (4,))
    settings.choice("format", ("gemm",), "gemm")
    settings.choice("pack_dtype", ("int32", "torch.int32"), "int32")
    codes = tensors[f"{name}.qweight"]
    scales = sibling(tensors, codes, f"{name}.scales")
    zeros = sibling(tensors, codes, f"{name}.qzeros")
    k, words = codes.matrix_shape()
    n = 8 * words
    stated_size = settings.get("group_size", int)
    group_size, groups = grouping(codes, k, stated_size)
    given = f"AWQ's gemm layout with group_size={stated_size} and K={k}"
    codes.expect(WORD_TYPES, (k, words), given=given)
    scales.expect(FLOAT_TYPES, (groups, n), given=given)
    zeros.expect(WORD_TYPES, (groups, words), given=given)

    def decode() -> dict[str, Any]:
        return {
            "codes": PackedCodes(codes.view(), "awq", 4, (n, k)),
            "bits": 4,
            "scales": scales.view().T,
            "zeros": unpack_awq(zeros.view()),
        }

    return Layer("awq", (n, k), 4, group_size, (codes, scales, zeros), decode)
