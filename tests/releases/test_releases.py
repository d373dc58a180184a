"""What each release saved, with save.py, opens whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mixgemm as mg

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.npz"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture
def expected(release):
    with np.load(release / "expected.npz") as arrays:
        return dict(arrays)


def scrambled(model):
    """The model with other weights of the same formats."""
    state = model.state_dict()
    model.load_state_dict(
        {key: value // 2 if "codes" in key else value for key, value in state.items()}
    )
    return model


def assert_output(model, inputs, wanted):
    with torch.no_grad():
        output = model(torch.from_numpy(inputs))
    np.testing.assert_allclose(getattr(output, "logits", output), wanted, rtol=0, atol=1e-4)


def test_pickled_objects(release, expected):
    objects = pickle.loads((release / "objects.pickle").read_bytes())
    for name, weight in objects["weights"].items():
        np.testing.assert_array_equal(weight.dequantize(), expected[name])
    np.testing.assert_array_equal(objects["activations"].codes, expected["activation_codes"])
    np.testing.assert_array_equal(objects["activations"].scales, expected["activation_scales"])
    assert objects["tile"] == mg.Tile((8, 128, 64), (8, 64, 64), split_k=2)
    assert str(objects["plan"].tile) in str(objects["plan"])
    for function in objects["functions"]:
        assert function is getattr(
            mg if function.__name__ in mg.__all__ else mg.torch, function.__name__
        )


def test_pickled_layers_and_their_state_dict(release, expected):
    network = torch.load(release / "network.pt", weights_only=False)
    assert_output(network, expected["x"], expected["network"])
    scrambled(network).load_state_dict(torch.load(release / "network_state.pt"))
    assert_output(network, expected["x"], expected["network"])


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_pickled_models(release, expected, family):
    model = torch.load(release / f"{family}.pt", weights_only=False)
    assert_output(model, expected["tokens"], expected[family])


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_saved_models(release, expected, family):
    from mixgemm.torch import from_pretrained

    assert_output(
        from_pretrained(release / family, device="cpu"), expected["tokens"], expected[family]
    )


def test_a_models_state_dict(release, expected):
    from mixgemm.torch import from_pretrained

    model = scrambled(from_pretrained(release / "qwen2", device="cpu"))
    model.load_state_dict(torch.load(release / "qwen2_state.pt"))
    assert_output(model, expected["tokens"], expected["qwen2"])
