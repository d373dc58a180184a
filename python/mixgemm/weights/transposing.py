"""Transposes a weight of float codes whose scales cover square blocks, exactly."""

import numpy as np

from mixgemm.weights.weight import QuantizedWeight


def transpose(weight: QuantizedWeight, device: object) -> QuantizedWeight:
    """ValueError for any other weight, whose transpose would need groups along N."""
    arguments, (n, k) = weight.to_codes(), weight.shape
    if weight.code_type == "int" or arguments["scales"] is None:
        raise ValueError("only float codes with scales can be transposed")
    size = weight.group_size or max(n, k)
    blocks = arguments["scales"][::size]
    in_blocks = np.array_equal(blocks.repeat(size, 0)[:n], arguments["scales"])
    if not in_blocks or np.ndim(arguments.get("global_scale", 1.0)):
        raise ValueError("the weight's scales do not cover square blocks")
    arguments |= {"codes": arguments["codes"].T, "scales": blocks.T.repeat(size, 0)[:k]}
    return QuantizedWeight.from_codes(**arguments, device=device)
