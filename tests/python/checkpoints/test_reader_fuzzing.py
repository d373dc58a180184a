"""Whatever is done to a file, a reader gives weights or a ValueError that names it.

MIXGEMM_FUZZ_EXAMPLES sets the number of examples for each sample, and makes them random.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from checkpoint_samples import SAMPLES, need_reader, settings_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mixgemm as mg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EXAMPLES = os.environ.get("MIXGEMM_FUZZ_EXAMPLES")
fuzz = settings(
    max_examples=int(EXAMPLES or 60),
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
OURS = Path(__file__).parent / "version_1"
CONFIGURED = [
    SAMPLES / name
    for name in (
        "gptq_v1_4bit_asym_zero_borrow",
        "gptq_v1_4bit_ragged_desc_act",
        "awq_gemm_4bit_g128",
        "ct_w4a16_asym",
        "ct_w4a16_actorder_group",
        "ct_w8a8_channel",
    )
]
FLOATS = [
    SAMPLES.with_name("models") / name for name in ("fp8_ue8m0", "ct_mixed", "modelopt_mixed")
]
BINARY = [SAMPLES / name for name in ("gguf_q4_k", "nbits_2bit_zp", "nbits_4bit_zp_external")]

EDGES = [0, 1, -1, 2, 3, 4, 8, 16, 32, 2**31, 2**63, 10**30, 0.5, True, None]
WORDS = ["", "I8", "F32", "gptq", "awq", "mixgemm", "group", "tensor", "re:(", "layer", "zeros"]
json_values = st.recursive(
    st.sampled_from(EDGES + WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=4,
)


def read_everything(folder):
    try:
        checkpoint = mg.load(folder, device="cpu")
        for name, weight in checkpoint.items():
            assert weight.dequantize().shape == checkpoint.layers[name].shape
        dict(checkpoint.tensors)
        checkpoint.container_metadata()
    except ValueError as error:
        assert str(folder) in str(error)


def mutated(data, value):
    """`value` with one part, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 7)) == 7:
        return data.draw(json_values)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    if data.draw(st.integers(0, 7)) == 7:
        del changed[key]
    else:
        changed[key] = mutated(data, value[key])
    return changed


def fresh_copy(sample, tmp_path):
    need_reader(sample.name)
    return Path(shutil.copytree(sample, tmp_path, dirs_exist_ok=True))


@pytest.mark.parametrize("sample", [*BINARY, OURS, CONFIGURED[1]], ids=lambda path: path.name)
@fuzz
@given(data=st.data())
def test_changed_bytes(tmp_path, sample, data):
    file = min(fresh_copy(sample, tmp_path).glob("model.*"))
    content = bytearray(file.read_bytes())
    size = len(content)
    places = st.integers(0, 400) | st.integers(size - 300, size - 1) | st.integers(0, size - 1)
    patches = st.binary(min_size=1, max_size=2) | st.sampled_from([b"\xff" * 8, b"\0" * 8])
    for place, patch in data.draw(st.lists(st.tuples(places, patches), min_size=1, max_size=3)):
        content[place : place + len(patch)] = patch
    file.write_bytes(content[: data.draw(st.just(size) | places)])
    read_everything(tmp_path)


@pytest.mark.parametrize("sample", CONFIGURED + FLOATS, ids=lambda path: path.name)
@fuzz
@given(data=st.data())
def test_changed_configs(tmp_path, sample, data):
    file = fresh_copy(sample, tmp_path) / "config.json"
    (tmp_path / "hf_quant_config.json").unlink(missing_ok=True)  # It would override the change.
    config = {"quantization_config": settings_of(tmp_path)}
    file.write_text(json.dumps(mutated(data, config)))
    read_everything(tmp_path)


@pytest.mark.parametrize("sample", [*CONFIGURED[1:4], *FLOATS, OURS], ids=lambda path: path.name)
@fuzz
@given(data=st.data())
def test_changed_headers(tmp_path, sample, data):
    file = fresh_copy(sample, tmp_path) / "model.safetensors"
    content = file.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    if sample == OURS:
        layers = json.loads(header["__metadata__"]["mixgemm_layers"])
        header["__metadata__"]["mixgemm_layers"] = json.dumps(mutated(data, layers))
    else:
        header = mutated(data, header)
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    read_everything(tmp_path)
