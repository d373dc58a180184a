"""Input past a stated limit gets a quick and short refusal, and work below one grows linearly."""

import json
import re
import struct
import time
import timeit
import tracemalloc
from pathlib import Path

import pytest
from checkpoint_samples import copy
from hypothesis import given, settings
from hypothesis import strategies as st

import mixgemm as mg
from mixgemm.checkpoints import limits
from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.patterns import Patterns


def assert_refused_quickly(path, message):
    start = time.process_time()
    with pytest.raises(ValueError, match=message) as error:
        mg.load(path, device="cpu")
    assert time.process_time() - start < 2
    assert len(str(error.value)) < len(str(path)) + 500


def write_safetensors(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.mark.parametrize("size", [1, 2, 2**62])
def test_dimensions(tmp_path, size):
    entry = {"dtype": "U8", "shape": [size] * 100_000, "data_offsets": [0, 1]}
    path = write_safetensors(tmp_path / "m.safetensors", {"w": entry}, b"\0")
    assert_refused_quickly(path, "100,000 dimensions.*limit is 32")


def test_long_values_are_cut_from_messages(tmp_path):
    entry = {"dtype": "X" * 100_000, "shape": [1], "data_offsets": [0, 1]}
    path = write_safetensors(tmp_path / "m.safetensors", {"w" * 100_000: entry}, b"\0")
    assert_refused_quickly(path, "corrupt")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("model.safetensors", struct.pack("<Q", limits.HEADER_BYTES + 1)),
        ("config.json", b"{"),
        ("m.gguf", struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, limits.HEADER_BYTES)),
    ],
)
def test_header_size(tmp_path, name, start):
    path = copy("gptq_v2_4bit_asym", tmp_path) / name
    with path.open("wb") as file:
        file.write(start)
        file.truncate(2 * limits.HEADER_BYTES)  # The rest is a hole, which takes no space.
    assert_refused_quickly(path, "limit .. 100,000,000")


@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
def test_json_nesting(tmp_path, depth):
    config = copy("gptq_v2_4bit_asym", tmp_path) / "config.json"
    text = config.read_text().replace("{", '{"deep": NESTED, ', 1)
    config.write_text(text.replace("NESTED", "[" * 63 + "]" * 63))
    assert list(mg.load(config, device="cpu")) == ["layer"]
    config.write_text(text.replace("NESTED", "[" * depth + "]" * depth))
    assert_refused_quickly(config, "limit of 64 levels")


def write_gguf(path, *arrays, tensors=0):
    entries = [struct.pack("<QBI", 1, 65 + i, 9) + array for i, array in enumerate(arrays)]
    path.write_bytes(struct.pack("<4sIQQ", b"GGUF", 3, tensors, len(arrays)) + b"".join(entries))
    return path


def byte_array(count):
    return struct.pack("<IQ", 0, count) + bytes(count)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda: [byte_array(4_000_000)], "items in one array, and the limit is 3,000,000"),
        (lambda: [byte_array(3_000_000)] * 3, "items in all its arrays"),
        (lambda: [struct.pack("<IQ", 9, 1) * 10_000], "65 levels of nested arrays"),
        (lambda: [struct.pack("<IQ", 9, 10**6) + byte_array(0) * 10**6], "metadata entries"),
    ],
)
def test_gguf_arrays(tmp_path, arrays, message):
    assert_refused_quickly(write_gguf(tmp_path / "m.gguf", *arrays()), message)


def test_gguf_arrays_within_the_limits_take_no_memory(tmp_path):
    strings = struct.pack("<IQ", 8, 50_000) + struct.pack("<Q2s", 2, b"ab") * 50_000
    path = write_gguf(tmp_path / "m.gguf", byte_array(limits.GGUF_ARRAY_ITEMS), strings)
    tracemalloc.start()
    checkpoint = mg.load(path, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    assert checkpoint.container_metadata()["B"] == ["ab"] * 50_000


def patterns(rules):
    return Patterns(rules, Settings(Path("config.json"), {}), "rule")


@pytest.mark.parametrize("rule", ["m.layers.{}.up", r"^m\.layers\.{}\.(up|gate)$", r".*\.{}\..*"])
def test_the_time_for_a_rule_per_layer_grows_linearly(rule):
    def match_all(count):
        re.purge()
        compiled = patterns([rule.format(f"{i:04}") for i in range(count)])
        assert all(compiled.matching(f"m.layers.{i:04}.up") == [i] for i in range(count))

    def seconds(count):
        """timeit holds off the garbage collector, whose pauses grow with the whole process."""
        runs = timeit.repeat(lambda: match_all(count), timer=time.process_time, repeat=3, number=1)
        return min(runs)

    assert seconds(4000) < 25 * seconds(400)


PIECES = [
    *"ab.|*+?$^",
    r"\.",
    r"\d",
    ".*",
    "(a|b)",
    "(",
    ")",
    "[|(]",
    "{0}",
    "(?i)",
    r"\|",
    "(?#x)",
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=12),
    st.lists(st.text("abA.1|", max_size=4), min_size=4, max_size=8),
)
def test_patterns_match_as_the_re_module_does(rules, names):
    def is_valid(rule):
        try:
            return bool(re.compile(rule))
        except re.error:
            return False

    rules = list(filter(is_valid, rules))
    for name in names:
        wanted = [i for i, rule in enumerate(rules) if re.match(rule, name)]
        assert patterns(rules).matching(name) == wanted
