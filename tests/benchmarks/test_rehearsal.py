"""The measurements on tiny layers and the CPU backend: real weights and checks, but no timing."""

import argparse
import types

import pytest

torch = pytest.importorskip("torch", minversion="2.7", reason="E8M0 scales need it")

from bench.dense import formats, grid, variants  # noqa: E402
from bench.experts import layers, moe, shapes  # noqa: E402
from bench.harness import contest, session, weights  # noqa: E402
from bench.harness.formats import BASELINES, DENSE_FORMATS  # noqa: E402
from bench.harness.layers import FORMATS, LAYERS, VARIANTS, Shape  # noqa: E402
from bench.peers import warm  # noqa: E402

from mixgemm.cpu.experts import run_moe  # noqa: E402
from mixgemm.dispatch.expert_layer import ExpertShape  # noqa: E402
from mixgemm.tuning import expert_workload, workload  # noqa: E402

ALONE = argparse.Namespace(peers=None, contenders=None)


class Untimed:
    framework = types.SimpleNamespace(
        normal=lambda shape, dtype: torch.randn(shape, dtype=getattr(torch, dtype))
    )

    def capture(self, calls, m):
        return types.SimpleNamespace(chained=calls[0])

    def compare(self, graphs):
        return dict.fromkeys(graphs, (1.0, 2.0))


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """The CPU backend has no tiles to choose from, and no cache to keep cold."""
    for owner, name, value in (
        (weights, "DEVICE", "cpu"),
        (contest, "DEVICE", "cpu"),
        (session, "timer", Untimed),
        (torch.cuda, "synchronize", lambda: None),
        (contest, "problem_of", lambda *_, **__: ()),
        (contest, "choose_tile", lambda tile: tile),
        (moe, "expert_chooser", lambda: lambda m: None),
        (expert_workload.ExpertWorkload, "layer", lambda _: ()),
        (expert_workload, "run_moe", lambda call, tiles: run_moe(call)),
        (expert_workload, "COLD_BYTES", 0),
        (contest, "count_copies", lambda _: 2),
        (workload, "count_copies", lambda _: 2),
    ):
        monkeypatch.setattr(owner, name, value)
    monkeypatch.setitem(LAYERS, "tiny", Shape(128, 512))
    monkeypatch.setitem(shapes.LAYERS, "tiny", ExpertShape(6, 2, 192, 128))
    torch.manual_seed(0)
    yield
    for cached in grid.make_layer, formats.make_layer, layers.workload, moe.peer_layer:
        cached.cache_clear()


def failures(rows):
    """By contender. A row has either its times or a failure."""
    rows = list(rows)
    assert all(("failure" in row) != ("isolated_us" in row) for row in rows)
    return {row["contender"]: row.get("failure") for row in rows}


@pytest.mark.parametrize("format", DENSE_FORMATS)
def test_every_format_passes_its_check(format):
    baseline = [f"mixgemm_{BASELINES[format]}"] if format in BASELINES else []
    expected = dict.fromkeys(["mixgemm", *baseline, "cublas"])
    assert failures(formats.measure(ALONE, format, "tiny", 16)) == expected


@pytest.mark.parametrize("kind", ["zeros", "fp16_scales", "fp16_scales_zeros", "float32"])
def test_the_grids_kinds_of_weight_have_their_tables_and_pass_the_check(kind):
    layer = contest.Layer(weights.RandomWeight(LAYERS["tiny"], FORMATS["w4a16"]))
    assert contest.check(variants.ENTRIES[f"mixgemm_{kind}"](layer, layer.weight.activations(8)))
    tables = layer.ours(kind).copies[0].to_codes()
    dtype = {"zeros": "bfloat16", "float32": "float32"}.get(kind, "float16")
    assert (tables["scales"].dtype.name, tables["zeros"] is not None) == (dtype, "zeros" in kind)
    assert (tables["scales"].astype("bfloat16") == tables["scales"]).all() == (kind == "zeros")


def test_the_grid_runs_the_named_contenders_that_take_part():
    names = ["cublas", "mixgemm", "mixgemm_act_order", "mixgemm_invariant"]
    args = argparse.Namespace(peers=None, contenders=[*names, "mixgemm_fp16", "mixgemm_block128"])
    assert failures(grid.measure(args, "w4a16", "tiny", 32)) == dict.fromkeys(names)


def test_a_dense_peer_gets_the_same_weight_and_is_timed_only_if_right(monkeypatch):
    def peer(factor):
        return lambda w, _: ((factor * w.dense().bfloat16(),), torch.nn.functional.linear)

    monkeypatch.setattr(formats.peers, "marlin", peer(1))
    monkeypatch.setattr(formats.peers, "humming", peer(1.05))
    args = argparse.Namespace(peers="folder", contenders=["marlin", "humming"])
    found = failures(formats.measure(args, "nvfp4", "tiny", 16))
    assert (list(found), found["marlin"]) == (args.contenders, None)
    assert "is over 2e-02" in found["humming"]


@pytest.mark.parametrize("routing", ["even", "skewed"])
@pytest.mark.parametrize("format", shapes.VARIANTS)
def test_experts_pass_their_check_and_peers_get_the_same_routing(format, routing, monkeypatch):
    seen = []

    def in_pytorch(layer, _, factor=1):
        def run(x, ids, shares):
            seen.append(ids.numpy())
            gate, up = (layer.gate_up.dense()[ids] @ x.float()[:, None, :, None]).chunk(2, -2)
            products = layer.down.dense()[ids] @ (torch.nn.functional.silu(gate) * up)
            return factor * (products[..., 0] * shares[..., None]).sum(1)

        return run

    monkeypatch.setattr(moe.peers, "humming", in_pytorch)
    monkeypatch.setattr(moe.peers, "grouped_mm", lambda *given: in_pytorch(*given, factor=1.1))
    args = argparse.Namespace(peers="folder", contenders=["mixgemm", "humming", "grouped_mm"])
    found = failures(moe.measure(args, format, "tiny", 90, routing, 40))
    assert (found["mixgemm"], found["humming"]) == (None, None)
    assert "relative error 1.0e-01" in found["grouped_mm"]
    launches = expert_workload.routings(shapes.LAYERS["tiny"], 40, routing == "skewed")
    assert (seen[0] == launches[-1]).all()


def test_unusual_formats_are_what_their_names_say():
    def tables(name):
        return formats.MAKERS[name](LAYERS["tiny"]).to_codes()

    assert [tables(f"int4_g{size}")["group_size"] for size in (16, 48)] == [16, 48]
    assert tables("int4_float32_offsets")["offsets"].dtype.name == "float32"
    assert (tables("int4_float_zeros")["zeros"] % 1).any()


def test_every_name_has_its_function():
    assert list(variants.ENTRIES) == list(VARIANTS)
    assert list(formats.MAKERS) == list(BASELINES)
    modules = {"grid": warm.grid, "formats": warm.formats, "experts": warm.experts}
    for job in warm.jobs():
        assert callable(getattr(modules[job.benchmark], job.peer))
