"""Compiling on demand: the cache on disk, `mixgemm precompile`, and doing without a compiler."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from problems import gaussian
from random_weights import BF16, FORMATS, random_weight

import mixgemm as mg
from mixgemm.catalog.kernels import all_kernels
from mixgemm.cli import main
from mixgemm.compiler import cache, machine_code

KERNEL = all_kernels()["dp4a_2x16x128_2x16x128_s1_int8_row_int8_channel"]
KEYS = [f"{number:064x}" for number in range(8)]
needs_compiler = pytest.mark.skipif(bool(machine_code.compiler_problem(90)), reason="needs NVRTC")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXGEMM_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compiled(monkeypatch):
    """The names of the kernels that get compiled."""
    names, compile_kernel = [], machine_code.compile_kernel

    def counting(kernel, capability):
        names.append(kernel.name)
        return compile_kernel(kernel, capability)

    monkeypatch.setattr(machine_code, "compile_kernel", counting)
    return names


def run_python(code, **environment):
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


@needs_compiler
def test_a_kernel_is_compiled_once_and_again_if_its_file_is_damaged(folder, compiled):
    code = machine_code.machine_code(KERNEL, 90)
    assert machine_code.machine_code(KERNEL, 90) == code and len(compiled) == 1
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert machine_code.machine_code(KERNEL, 90) == code and len(compiled) == 2
    assert cache.read(entry.stem) == code


@needs_compiler
def test_the_key_covers_the_kernel_the_gpu_the_headers_and_the_compiler(monkeypatch):
    other = KERNEL._replace(spec=KERNEL.spec._replace(registers=80))
    keys = [machine_code.cache_key(*pair) for pair in ((KERNEL, 90), (other, 90), (KERNEL, 80))]
    monkeypatch.setattr(machine_code.compiler(), "name", "another")
    keys.append(machine_code.cache_key(KERNEL, 90))
    headers = machine_code._headers() | {"core/types.h": b"edited"}
    monkeypatch.setattr(machine_code, "_headers", lambda: headers)
    monkeypatch.setattr(machine_code, "_headers_digest", machine_code._headers_digest.__wrapped__)
    assert len({*keys, machine_code.cache_key(KERNEL, 90)}) == 5


@pytest.mark.parametrize("damage", ["empty", "flipped", "another's", "folder"])
def test_a_damaged_entry_is_a_miss(folder, damage):
    cache.write(KEYS[0], b"first")
    cache.write(KEYS[1], b"second")
    entry, other = sorted(folder.iterdir())
    contents = {
        "empty": b"",
        "flipped": entry.read_bytes()[:-1] + b"?",
        "another's": other.read_bytes(),
    }
    entry.unlink()
    entry.mkdir() if damage == "folder" else entry.write_bytes(contents[damage])
    assert cache.read(KEYS[0]) is None
    cache.write(KEYS[0], b"first")
    assert cache.read(KEYS[1]) == b"second"


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file is in the way")
    cache.write(KEYS[0], b"code")
    assert cache.read(KEYS[0]) is None and cache.entries() == {}


def test_a_full_disk_leaves_nothing_behind(folder):
    run_python(f"""
        import resource
        from mixgemm.compiler import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cache.write({KEYS[0]!r}, bytes(5000))
    """)
    assert list(folder.iterdir()) == []


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setenv("MIXGEMM_CACHE_MB", "1")
    for age, key in enumerate(KEYS[:3]):
        cache.write(key, bytes(300_000))
        os.utime(folder / f"{key}.cubin", (age, age))
    (folder / "mine.cubin").write_bytes(bytes(2 << 20))
    assert cache.read(KEYS[0])
    cache.write(KEYS[3], bytes(300_000))
    assert {path.stem for path in folder.iterdir()} == {KEYS[0], KEYS[2], KEYS[3], "mine"}


def test_many_threads_and_processes_see_whole_entries_or_none():
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        from mixgemm.compiler import cache

        def hammer(key):
            for _ in range(20):
                cache.write(key, key.encode() * 3000)
                assert cache.read(key) in (None, key.encode() * 3000)

        list(ThreadPoolExecutor(8).map(hammer, {KEYS!r}))
    """
    list(ThreadPoolExecutor(3).map(lambda _: run_python(code, MIXGEMM_CACHE_MB="1"), range(3)))
    sizes = [status.st_size for status in cache.entries().values()]
    assert sizes and sum(sizes) <= 1 << 20
    assert all(cache.read(path.stem) for path in cache.entries())


@needs_compiler
def test_precompile_fills_the_cache_for_a_gpu_that_is_not_there(tmp_path, folder, compiled, capsys):
    w = np.random.default_rng(0).standard_normal((64, 128)).astype(np.float16)
    mg.save(tmp_path / "model", {"layer": mg.quantize(w, group_size=32, device="cpu")})
    options = ["--gpu", "L4", "--dtype", "float16"]
    assert main(["precompile", str(tmp_path / "model"), *options]) == 0
    assert compiled and all(name.endswith("fp16_int4_small_group_fp16") for name in compiled)
    assert f"{len(compiled)} are in {folder}" in capsys.readouterr().out

    compiled.clear()
    assert main(["precompile", "64x128", "--group-size", "32", *options]) == 0
    assert compiled == []
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert "CPU backend only" in text or f"{folder}: {len(cache.entries())} kernels" in text


@needs_compiler
def test_precompile_reads_a_config_and_says_if_nothing_could_be_kept(tmp_path, monkeypatch, capsys):
    config = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text("{}")
    monkeypatch.setattr(machine_code, "compile_kernel", lambda kernel, capability: (b"code", ""))
    arguments = ["precompile", str(tmp_path), "--gpu", "A100", "--group-size", "32"]
    monkeypatch.setenv("MIXGEMM_CACHE_MB", "0")
    assert main(arguments) == 1
    assert "did not keep every kernel" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.emulated
def test_the_bits_do_not_depend_on_what_is_prebuilt_or_cached():
    code = """
        import os, hashlib, numpy as np, mixgemm as mg
        from problems import gaussian
        from random_weights import random_weight
        from mixgemm.gpu import kernels
        if os.environ.get("FORGET_PREBUILT"):
            kernels.prebuilt().clear()
        rng = np.random.default_rng(0)
        qw, x = random_weight(rng, 96, 1024, device="cuda")[0], gaussian(rng, 40, 1024)
        usual = (8, 16, 128), (16, 32, 128), (32, 64, 128), (64, 32, 64)
        tiles = {t.family: t for t in mg.tiles(x, qw) if t.warp in usual}
        for tile in tiles.values():
            for name in "gelu", "gelu_tanh", "silu":
                y = mg.linear(x, qw, x[0, :96], activation=name, tile=tile, out_dtype="float32")
                print(hashlib.sha256(y).hexdigest())
    """
    built, cold, warm = (run_python(code, FORGET_PREBUILT=flag).stdout for flag in ("", "1", "1"))
    assert built == cold == warm != ""
    assert len(cache.entries()) >= 2


@pytest.mark.gpu
@pytest.mark.emulated
def test_every_format_runs_without_a_compiler_after_one_warning():
    code = f"""
        import warnings, numpy as np, mixgemm as mg
        from problems import *
        from random_weights import *
        warnings.simplefilter("always")
        rng = np.random.default_rng(0)
        for name in {list(FORMATS)!r}:
            for bits in 4, 8:
                qw, w = random_weight(rng, 24, 384, bits, name, "cuda")
                for m, dtype in (1, np.float16), (70, BF16):
                    x = gaussian(rng, m, 384, dtype=dtype) * dtype(2**-6)
                    for input in inputs_for(name):
                        y = mg.linear(x, qw, quantize_input=input)
                        Answer(x, w, quantize_input=input).check(y)
                mg.linear(x, qw, tile=mg.Tile()), mg.linear(x, qw, batch_invariant=True)
    """
    run = run_python(code, MIXGEMM_NVRTC="/nowhere/libnvrtc.so")
    assert run.stderr.count("limited to its prebuilt kernels") == 1
    assert cache.entries() == {}


@pytest.mark.gpu
@pytest.mark.emulated
def test_threads_share_one_compilation_and_load_kernels_leaves_none(compiled, monkeypatch):
    from mixgemm.gpu import kernels
    from mixgemm.gpu.preparation import load_kernels

    monkeypatch.setattr(kernels, "_loaded", {})
    rng = np.random.default_rng(0)
    qw, x = (
        random_weight(rng, 16, 128, 8, "g32_bf16", "cuda")[0],
        gaussian(rng, 300, 128, dtype=BF16),
    )
    results = list(ThreadPoolExecutor(4).map(lambda _: mg.linear(x[:1], qw).tobytes(), range(4)))
    assert len(set(results)) == len(compiled) == 1

    load_kernels([qw], BF16)
    compiled.clear()
    for m in 2, 9, 33, 300:
        mg.linear(x[:m], qw)
    assert compiled == []


@pytest.mark.gpu
def test_a_kernel_compiles_while_a_graph_is_being_captured():
    pytest.importorskip("torch")
    run_python("""
        import torch, mixgemm as mg
        w, x = (torch.randn(rows, 512, device="cuda").half() for rows in (256, 200))
        qw, graph = mg.quantize(w, bits=8, group_size=64), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = [mg.linear(x[:m], qw) for m in (1, 200)]
        graph.replay()
        assert all(torch.equal(y, mg.linear(x[: len(y)], qw)) and y.any() for y in results)
    """)
    assert len(cache.entries()) == 2
