"""FP8 activations in grouped products, against the CPU backend."""

import numpy as np
import pytest
from expert_layers import assert_close
from problems import gaussian
from random_weights import BF16, OTHER_FORMATS

import mixgemm as mg
from mixgemm.dispatch.expert_calls import check_moe_call
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertTiles
from mixgemm.gpu.experts import moe_layer, run_moe

pytestmark = [pytest.mark.gpu, pytest.mark.emulated]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("fp8_block", "fp8_block128"), ("mxfp4", "fp8_row"), ("nvfp4", "fp8_block128")],
)
def test_every_routing(name, mode):
    rng, count, width = np.random.default_rng(0), 3, 256

    def stack(n):
        weights = (OTHER_FORMATS[name](rng, n, width) for _ in range(count))
        if name != "nvfp4":  # A global scale would take these to the widened path too.
            weights = (arguments | {"global_scale": 1.0} for arguments in weights)
        return mg.QuantizedExperts.stack(
            [mg.QuantizedWeight.from_codes(**arguments, device="cpu") for arguments in weights]
        )

    on_cpu = stack(2 * width), stack(width)
    x, ids = gaussian(rng, 4, width, dtype=BF16), rng.integers(-1, count, (4, 2), np.int32)
    routed = ids, rng.uniform(0.2, 1, ids.shape).astype(np.float32)
    expected = mg.moe(x, *on_cpu, *routed, quantize_input=mode).astype(np.float64)
    call = check_moe_call(x, *(s.to("cuda") for s in on_cpu), *routed, quantize_input=mode)
    for routing in "summing", "unsorted", "sorted":
        by_tile = expert_chooser(*moe_layer(call)).legal(routing)
        tiles = tuple(min(legal, key=lambda tile: tile.family != "wgmma") for legal in by_tile)
        # A hidden value that differs in its last bit can round to the next FP8 code.
        assert_close(run_moe(call, tiles=ExpertTiles(routing, tiles)), expected, BF16, roundings=4)
