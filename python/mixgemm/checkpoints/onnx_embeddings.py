"""ONNX Runtime's GatherBlockQuantized, read as a layer with one row for each token."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.stored import FLOAT_TYPES, Layer, StoredTensor, ceil_div, grouping
from mixgemm.weights.bit_streams import unpack_rows


def read_embedding(inputs: Mapping[str, StoredTensor], attributes: Mapping[str, int]) -> Layer:
    """Codes are int4 or uint4 with a default zero of 0, or bit streams with a centred zero."""
    codes, scales, zeros = inputs["B"], inputs["scales"], inputs.get("zero_points")
    is_packed = codes.dtype == np.uint8
    bits, block = attributes.get("bits", 4), attributes.get("block_size", 128)
    axes = attributes.get("gather_axis", 0), attributes.get("quantize_axis", 1)
    given = f"GatherBlockQuantized of {codes.dtype.name} with bits={bits} and block_size={block}"
    is_known = bits in (2, 4, 8) if is_packed else codes.dtype.name in ("int4", "uint4")
    if not is_known or axes not in ((0, 1), (0, -1)) or block <= 0:
        raise codes.error(f"belongs to {given} along axes {axes}, which is not supported")
    n, k = codes.matrix_shape()
    bits, k = (bits, k * 8 // bits) if is_packed else (4, k)
    group_size, groups = grouping(codes, k, block)
    scales.expect(FLOAT_TYPES, (n, groups), given=given)
    if zeros:
        width = ceil_div(groups * bits, 8) if is_packed else groups
        zeros.expect((codes.dtype,), (n, width), given=given)
    bias = 8 if codes.dtype.name == "int4" else 0
    default_zero = np.uint8(1 << (bits - 1) if is_packed else bias)

    def unsigned(tensor: StoredTensor, count: int) -> HostArray:
        if is_packed:
            return unpack_rows(tensor.view(), bits, count)
        return (tensor.view().astype(np.int8) + np.int8(bias)).view(np.uint8)

    def decode() -> dict[str, Any]:
        return {
            "codes": unsigned(codes, k),
            "bits": bits,
            "scales": scales.view(),
            "zeros": unsigned(zeros, groups) if zeros else np.full((n, groups), default_zero),
        }

    parts = [part for part in (codes, scales, zeros) if part]
    return Layer("GatherBlockQuantized", (n, k), bits, group_size, parts, decode)
