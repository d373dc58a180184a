"""Models in FP8, FP4 and mixed formats, as each format's own tool wrote them."""

from pathlib import Path

import numpy as np
import pytest
import torch

import mixgemm as mg
from mixgemm.torch import from_pretrained, save_pretrained
from mixgemm.torch.state import saved_contents

pytestmark = pytest.mark.filterwarnings("ignore:.*does not quantize activations")

MODELS = Path(__file__).parents[1] / "python/checkpoints/models"
NAMES = sorted(config.parent.name for config in MODELS.glob("*/config.json"))


@torch.no_grad()
def error_of(model, expected):
    expected = torch.from_numpy(expected)
    logits = model(torch.arange(12, device=model.device)[None]).logits.float().cpu()
    return (logits - expected).norm() / expected.norm()


@pytest.mark.parametrize("name", NAMES)
def test_logits_equal_those_of_the_tools_values(tmp_path, name, device):
    dtype, bound = (torch.float32, 1e-5) if device == "cpu" else (torch.float16, 5e-3)
    expected = np.load(MODELS / name / "expected.npz")["logits"]
    model, report = from_pretrained(
        MODELS / name, device=device, dtype=dtype, output_loading_info=True
    )
    assert not report["unexpected_keys"]
    assert len(saved_contents(model.state_dict())[0]) >= 3
    assert error_of(model, expected) < bound
    save_pretrained(model, tmp_path)
    assert error_of(from_pretrained(tmp_path, device=device), expected) < bound


def test_a_checkpoint_gets_the_fp8_activations_that_it_asks_for():
    folder = MODELS / "ct_fp8_dynamic"
    (mode,) = {layer.quantize_input for layer in mg.load(folder, device="cpu").layers.values()}
    expected = np.load(folder / "logits_with_rounded_inputs.npy")
    options = {"device": "cpu", "dtype": torch.float32}
    assert error_of(from_pretrained(folder, quantize_input=mode, **options), expected) < 1e-5
    assert error_of(from_pretrained(folder, **options), expected) > 1e-2
