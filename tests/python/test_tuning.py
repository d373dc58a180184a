"""The tuned tiles' file, how dispatch uses it, and `tune` itself."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mixgemm as mg
from mixgemm.dispatch import Problem, choose_tile, legal_tiles, named_gpu, ranked_tiles, tuned
from mixgemm.ops.linear import problem_of
from mixgemm.tuning.shapes import shapes_in_config

GPU = named_gpu("H100")
PROBLEM = Problem(16, 2048, 1536, "int4_group_bf16_under2", 128, 32)
MODELLED = ranked_tiles(PROBLEM, GPU)[0]
TUNED = [tile for tile in ranked_tiles(PROBLEM, GPU) if tile.threadblock[0] == 16][-1]
QWEN = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXGEMM_TUNING_DIR", str(tmp_path / "tuned"))
    tuned.reload()
    yield tmp_path / "tuned"
    tuned.reload()


def test_nothing_is_tuned_or_written_implicitly(folder):
    assert choose_tile(PROBLEM, GPU) == MODELLED
    assert not folder.exists()


def test_storing_replaces_a_memoized_choice_but_not_an_explicit_one():
    assert choose_tile(PROBLEM, GPU) == MODELLED != TUNED
    tuned.store(GPU, {PROBLEM: TUNED})
    assert choose_tile(PROBLEM, GPU) == TUNED
    assert choose_tile(PROBLEM, GPU, MODELLED) == MODELLED


def test_another_process_uses_the_file():
    tuned.store(GPU, {PROBLEM: TUNED})
    code = f"from mixgemm.dispatch import *; print(choose_tile({PROBLEM!r}, named_gpu('H100')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(TUNED)


@pytest.mark.parametrize(
    "change",
    [
        {"m": 8},
        {"m": 17},
        {"n": 1024},
        {"format": "int8_group_bf16"},
        {"format": "int4_group_bf16_zeros"},
        {"group_size": 256},
    ],
    ids=str,
)
def test_other_problems_keep_the_cost_model(change):
    tuned.store(GPU, {PROBLEM: TUNED})
    assert tuned.lookup(PROBLEM._replace(m=9), GPU) == TUNED
    assert tuned.lookup(PROBLEM._replace(**change), GPU) is None


def test_a_winner_serves_only_the_same_blocks():
    tuned.store(GPU, {PROBLEM._replace(m=64): TUNED})
    assert [m for m in range(1, 99) if tuned.lookup(PROBLEM._replace(m=m), GPU)] == [*range(49, 65)]


def test_other_gpus_keep_the_cost_model():
    tuned.store(GPU, {PROBLEM: TUNED})
    assert tuned.lookup(PROBLEM, named_gpu("H200")) is None
    assert tuned.lookup(PROBLEM, GPU._replace(arch=80)) is None


def test_a_batch_invariant_call_never_uses_a_tuned_tile():
    invariant = PROBLEM._replace(batch_invariant=True)
    before = choose_tile(invariant, GPU)
    for tile in (TUNED, *legal_tiles(invariant, GPU)[:2]):
        tuned.store(GPU, {PROBLEM: tile})
        assert tuned.lookup(invariant, GPU) is None
        assert choose_tile(invariant, GPU) == before


def test_a_tile_that_cannot_run_the_call_is_passed_over():
    integer = PROBLEM._replace(input="int8_row")
    dp4a = next(tile for tile in legal_tiles(integer, GPU) if tile.family == "dp4a")
    tuned.store(GPU, {PROBLEM: dp4a})
    assert choose_tile(PROBLEM, GPU) == MODELLED


def test_later_runs_add_to_the_file(folder):
    other = PROBLEM._replace(n=4096)
    tuned.store(GPU, {PROBLEM: TUNED})
    tuned.store(GPU, {other: TUNED})
    assert tuned.lookup(PROBLEM, GPU) == tuned.lookup(other, GPU) == TUNED
    assert [path for path in folder.iterdir() if path.suffix != ".lock"] == [tuned.path_for(GPU)]


def test_tuners_that_run_at_once_keep_all_their_entries():
    problems = [PROBLEM._replace(n=64 * i) for i in range(1, 61)]
    with ThreadPoolExecutor(4) as tuners:
        list(tuners.map(lambda problem: tuned.store(GPU, {problem: TUNED}), problems))
    assert len(json.loads(tuned.path_for(GPU).read_text())["tiles"]) == len(problems)


def test_a_failed_write_leaves_the_old_file(folder, monkeypatch):
    tuned.store(GPU, {PROBLEM: TUNED})
    before = tuned.path_for(GPU).read_bytes()

    def fill_the_disk(path, text, encoding):
        path.write_bytes(text[:20].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        tuned.store(GPU, {PROBLEM: MODELLED})
    assert [path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"] == [before]


def changed(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (changed(format=2), "stale"),
        (changed(mixgemm="0.0.1"), "stale"),
        (changed(kernels="0"), "stale"),
        (changed(tiles=[]), "damaged"),
        (changed(tiles={"layer": {"many": str(TUNED)}}), "damaged"),
        (changed(tiles={"layer": {"1": "no tile"}}), "damaged"),
        (changed(tiles={"layer": {"1": 7}}), "damaged"),
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: b"[]", "damaged"),
        (lambda data: b"\xff" + data, "damaged"),
    ],
)
def test_a_bad_file_is_ignored_with_one_warning_then_replaced(spoil, fault):
    tuned.store(GPU, {PROBLEM: TUNED})
    path = tuned.path_for(GPU)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.warns(UserWarning, match=f"{path.name}, which is {fault}") as warned:
        assert choose_tile(PROBLEM, GPU) == MODELLED
        assert tuned.lookup(PROBLEM._replace(m=9), GPU) is None
    assert len(warned) == 1
    with pytest.warns(UserWarning):
        tuned.store(GPU, {PROBLEM: TUNED})
    assert choose_tile(PROBLEM, GPU) == TUNED


def test_a_file_saved_on_windows_is_read():
    tuned.store(GPU, {PROBLEM: TUNED})
    path = tuned.path_for(GPU)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert tuned.lookup(PROBLEM, GPU) == TUNED


@pytest.mark.parametrize("config", [QWEN, {"text_config": QWEN | {"head_dim": None}}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_shapes_in_a_config(tmp_path, config, encoding):
    (tmp_path / "config.json").write_text(json.dumps(config), encoding)
    merged = {(2048, 1536), (1536, 1536), (17920, 1536), (1536, 8960)}
    assert sorted(shapes_in_config(tmp_path)) == sorted(merged | {(256, 1536), (8960, 1536)})


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "is not JSON"), ("[]", "no JSON object"), ('{"n_embd": 768}', "hidden_size=None")],
)
def test_a_config_that_gives_no_shapes(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        mg.tune(tmp_path / "config.json")


@pytest.mark.parametrize(
    "bad",
    [{"shapes": s} for s in ([], (64, 64), [(64, 0)], [(1, 2, 3)], 7)]
    + [{"m": 0}, {"m": [1.5]}, {"m": []}, {"bits": 7}],
    ids=str,
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}="):
        mg.tune(**{"shapes": [(64, 64)], **bad})


@pytest.mark.gpu
def test_linear_uses_what_tune_found(folder):
    torch = pytest.importorskip("torch")
    x, w = (torch.randn(rows, 4096, dtype=torch.float16, device="cuda") for rows in (4, 4096))
    qw = mg.quantize(w)
    modelled = mg.linear(x, qw)
    (winner,) = mg.tune([(4096, 4096)], m=4, progress=False)
    assert winner[:3] == (4, 4096, 4096) and winner.speedup >= 1
    assert choose_tile(*problem_of(x, qw)) == winner.tile
    assert len(list(folder.glob("*.json"))) == 1
    assert torch.allclose(mg.linear(x, qw), modelled, rtol=2e-3, atol=0.1)


@pytest.mark.gpu
@pytest.mark.emulated
def test_storing_reaches_a_call_that_linear_has_seen():
    rng = np.random.default_rng(0)
    qw = mg.quantize(rng.standard_normal((32, 1024), np.float32), device="cuda")
    x = rng.standard_normal((2, 1024)).astype(np.float16)

    def bits(**options):
        return mg.linear(x, qw, out_dtype="float32", **options).tobytes()

    before = bits()
    other = next(tile for tile in mg.tiles(x, qw) if bits(tile=tile) != before)
    problem, gpu = problem_of(x, qw)
    tuned.store(gpu, {problem: other})
    assert bits() == bits(tile=other)
