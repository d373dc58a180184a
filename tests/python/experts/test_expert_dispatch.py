"""Choosing a routing and tiles for experts, and the commands that do. None of it needs a GPU."""

import json

import numpy as np
import pytest

import mixgemm as mg
from mixgemm.catalog.expert_kernels import SORTED, expert_kernels_for
from mixgemm.catalog.formats import FORMATS
from mixgemm.catalog.inputs import INPUTS
from mixgemm.catalog.kernels import kernels_for
from mixgemm.cli import main
from mixgemm.compiler import machine_code
from mixgemm.dispatch import named_gpu, tuned
from mixgemm.dispatch.expert_choice import BATCHES, expert_chooser
from mixgemm.dispatch.expert_layer import ExpertShape
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.dispatch.resources import slices

QWEN = ExpertShape(128, 8, 2048, 768)


def layer_of(shape, **changes):
    return shape.layer(lambda n, k: quantized_problem(0, n, k, 4, 128)._replace(**changes))


def test_experts_have_every_family_that_linear_has():
    for format in FORMATS.values():
        for input in (input for input in INPUTS.values() if not input.fused):
            dense = {kernel.spec.family for kernel in kernels_for(format, input)} - {"dp4a"}
            grouped = {kernel.spec.family for kernel in expert_kernels_for(format, input, SORTED)}
            assert dense <= grouped, (format.name, input.name)


def test_few_tokens_are_not_sorted_and_many_take_wide_tiles():
    hopper, ampere = (expert_chooser(layer_of(QWEN), named_gpu(name)) for name in ("H100", "A100"))
    assert hopper(1).routing == "summing"
    for chooser, family in (hopper, "wgmma"), (ampere, "mma"):
        routing, tiles = chooser(4096)
        assert routing == "sorted"
        assert all(tile.family == family and tile.threadblock[0] >= 64 for tile in tiles)


@pytest.mark.parametrize("gpu", ["H100", "L4"])
@pytest.mark.parametrize("sizes", [(1, 1, 8, 8), (1024, 1000, 128, 64), (8, 2, 4096, 14336)])
def test_batch_invariant_choices_add_in_one_order(gpu, sizes):
    chooser = expert_chooser(layer_of(ExpertShape(*sizes), batch_invariant=True), named_gpu(gpu))
    orders = {
        (routing, *((tile.family, slices(tile)) for tile in tiles))
        for routing, tiles in map(chooser, (*BATCHES, 10**9))
    }
    assert len(orders) == 1


def test_a_stored_choice_is_taken_near_its_number_of_tokens(tmp_path, monkeypatch):
    layer, gpu = layer_of(QWEN), named_gpu("H100")
    modelled, slowest = expert_chooser(layer, gpu), expert_chooser(layer, gpu).ranked(64, 9)[-1][1]
    monkeypatch.setenv("MIXGEMM_TUNING_DIR", str(tmp_path))
    try:
        tuned.store_experts(gpu, layer, 64, slowest)
        chosen = [expert_chooser(layer, gpu)(m) for m in (32, 33, 64, 65)]
        assert chosen == [modelled(32), slowest, slowest, modelled(65)]
    finally:
        monkeypatch.undo()
        tuned.reload()


def test_plan(capsys):
    choice = expert_chooser(layer_of(QWEN), named_gpu("H100"))(32)
    sizes = ["--m", "32", "--n", "768", "--k", "2048", "--experts", "128", "--top-k", "8"]
    assert main(["plan", *sizes, "--gpu", "H100"]) == 0
    assert f"{choice} wins" in capsys.readouterr().out
    assert mg.plan(4096, 768, 2048, experts=8, gpu="A100").tile.family == "mma"
    with pytest.raises(ValueError, match="at most 1024 experts"):
        mg.plan(1, 768, 2048, experts=1025)
    with pytest.raises(ValueError, match="number of experts"):
        mg.plan(1, 768, 2048, top_k=2)


@pytest.mark.skipif(bool(machine_code.compiler_problem(80)), reason="needs NVRTC")
@pytest.mark.parametrize("source", ["shape", "config", "model"])
def test_precompile(source, tmp_path, monkeypatch):
    config = {"hidden_size": 256, "intermediate_size": 128, "num_attention_heads": 2}
    config |= {"num_local_experts": 4, "num_experts_per_tok": 2}
    shape, model = ExpertShape(4, 2, 256, 128), tmp_path / "model"
    floats = {"gate": (128, 256), "down": (256, 128)}
    mg.save(model, {name: random_layer(*size) for name, size in floats.items()})
    stored = model / "config.json"
    stored.write_text(
        json.dumps(config | (json.loads(stored.read_text()) if stored.exists() else {}))
    )
    compiled = set()
    monkeypatch.setenv("MIXGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        machine_code, "compile_kernel", lambda k, _: (compiled.add(k) or b"code", "")
    )
    argument = {"shape": shape, "config": stored, "model": model}[source]
    assert main(["precompile", str(argument), "--gpu", "A100", "--dtype", "float16"]) == 0
    layer = shape.layer(lambda n, k: quantized_problem(0, n, k, 4, 128, dtype="float16"))
    assert expert_chooser(layer, named_gpu("A100")).all_kernels() <= compiled


def random_layer(n, k):
    return mg.quantize(
        np.random.default_rng(0).standard_normal((n, k)).astype(np.float16), device="cpu"
    )
