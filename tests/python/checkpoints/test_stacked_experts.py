"""Experts that safetensors files stack, against transformers' own dequantizers."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import write_model
from numpy.testing import assert_array_equal

import mixgemm as mg

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*does not quantize")

STACK = "mlp.experts.gate_up_proj"
MXFP4 = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}


@pytest.fixture
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


def mxfp4_tensors(experts=3):
    random = np.random.default_rng(0)
    return {
        f"{STACK}_blocks": random.integers(0, 256, (experts, 8, 2, 16), np.uint8),
        f"{STACK}_scales": random.integers(100, 140, (experts, 8, 2), np.uint8),
        f"{STACK}_bias": np.ones((experts, 8), np.float32),
    }


def stacked_values(folder):
    checkpoint = mg.load(folder, device="cpu")
    assert list(checkpoint) == [f"{STACK}.{expert}" for expert in range(3)]
    return np.stack([weight.dequantize() for weight in checkpoint.values()])


def test_gpt_oss_blocks(tmp_path, torch):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales, _ = map(torch.from_numpy, (tensors := mxfp4_tensors()).values())
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    assert_array_equal(stacked_values(write_model(tmp_path, tensors, MXFP4)), expected)
    assert list(mg.load(tmp_path, device="cpu").tensors) == [f"{STACK}_bias"]


@pytest.mark.parametrize(
    ("block", "grid"), [([16, 32], (4, 2)), (None, (1, 1)), (None, (2, 1)), ([128, 128], (2, 1))]
)
def test_stacked_fp8(tmp_path, torch, block, grid):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    random = np.random.default_rng(0)
    codes = random.normal(0, 50, (3, 64, 64)).astype(ml_dtypes.float8_e4m3fn)
    scales = random.random((3, *grid), np.float32)
    settings = {"quant_method": "fp8", "weight_block_size": block}
    write_model(tmp_path, {STACK: codes, f"{STACK}_scale_inv": scales}, settings)
    if not hasattr(reader := Fp8Dequantize(SimpleNamespace()), "_dequantize_one"):
        pytest.skip("this release of transformers cannot dequantize stacks")
    stored = torch.from_numpy(codes.view(np.uint8)).view(torch.float8_e4m3fn)
    expected = reader._dequantize_one(stored, torch.from_numpy(scales))
    assert_array_equal(stacked_values(tmp_path), expected)


def test_fp4_experts_beside_fp8_layers(tmp_path):
    """DeepSeek-V4 stores gpt-oss's bytes as int8, one expert at a time."""
    blocks, scales, _ = (tensors := mxfp4_tensors()).values()
    expected = stacked_values(write_model(tmp_path / "stacked", tensors, MXFP4))[0]
    tensors = {"w1.weight": blocks[0].reshape(8, -1).view(np.int8), "w1.scale": scales[0]}
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128], "expert_dtype": "fp4"}
    checkpoint = mg.load(write_model(tmp_path / "single", tensors, settings), device="cpu")
    assert_array_equal(checkpoint["w1"].dequantize(), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{STACK}_gain": np.ones(3, np.float32)}, "gain' is no part of"),
        ({f"{STACK}_scales": np.ones((2, 8, 2), np.uint8)}, "there are 3 experts"),
        ({f"{STACK}_scales": np.ones((3, 8, 1), np.uint8)}, r"needs shape \[8, 2\]"),
        ({f"{STACK}_blocks": np.ones((3, 8, 32), np.uint8)}, "K / 32, 16"),
        (mxfp4_tensors(4097), "4,097 experts"),
    ],
)
def test_stacks_that_do_not_fit_are_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        mg.load(write_model(tmp_path, mxfp4_tensors() | changes, MXFP4), device="cpu")
