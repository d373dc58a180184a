"""The report's arithmetic, on small tables whose answers are worked by hand."""

import pytest
from bench import tables
from bench.experts.shapes import LAYERS as EXPERT_LAYERS
from bench.harness.formats import DENSE_LAYERS, DENSE_TOKENS
from bench.harness.layers import LAYERS
from bench.peers import expert_peers_of, format_peers_of, peers_of
from bench.report import blocks, gaps
from bench.report.command import main
from bench.report.figures import BEST_QUANTIZED_PEER, OUR_FASTEST, Results
from bench.report.markdown import NOT_MEASURED, RECORDED
from bench.report.ratios import Ratios
from bench.report.targets import SECTIONS
from bench.report.targets.target import Target
from bench.serving.__main__ import SERVING

import mixgemm as mg

CHAINED, ISOLATED = tables.TIMES
GPU = "NVIDIA H100 80GB HBM3"
FIRST, SECOND, *_ = LAYERS
TILE = mg.Tile(threadblock=(16, 128, 64), warp=(16, 32, 64), stages=4, split_k=1, family="mma")


def timed(chained, isolated=None, **columns):
    return {"gpu": GPU, CHAINED: chained, ISOLATED: isolated or chained, **columns}


def cell(layer, format="w4a16", m=1, **times):
    """Every peer takes 100 microseconds unless it is named."""
    times = dict.fromkeys(peers_of(format, m), (100,)) | times
    place = {"format": format, "layer": layer, "m": m}
    return [timed(*time, **place, contender=name, tile=TILE) for name, time in times.items()]


@pytest.fixture
def results(tmp_path):
    def of(rows, table=tables.GRID):
        table.write(tmp_path, rows)
        return Results(tmp_path)

    return of


def test_a_speedup_is_the_geometric_mean_over_each_cells_best_peer(results):
    first = cell(FIRST, mixgemm=(2, 4), marlin=(8, 50), cublas=(9, 6), floor=(1,))
    data = results(first + cell(SECOND, mixgemm=(10,), humming=(10, 60), mixgemm_fp16=(1,)))
    assert data.speedups(["w4a16"], [1], CHAINED).values == {FIRST: 4, SECOND: 1}
    assert data.speedups(["w4a16"], [1], CHAINED).mean == pytest.approx(2)
    assert data.speedups(["w4a16"], [1], ISOLATED).mean == pytest.approx(3)
    assert data.speedups(["w4a16"], [1], ISOLATED, BEST_QUANTIZED_PEER).values[FIRST] == 12.5
    assert data.costs(["w4a16"], [1], CHAINED, "fp16").values == {SECOND: pytest.approx(0.1)}


def test_a_failed_peer_or_a_missing_layer_makes_a_figure_incomplete(results):
    rows = [row for layer in LAYERS for row in cell(layer, mixgemm=(50,))]
    assert results(rows).speedups(["w4a16"], [1], CHAINED).complete
    assert not results(rows[:-1]).speedups(["w4a16"], [1], CHAINED).complete
    rows[0] |= {CHAINED: 1, "failure": "wrong result"}
    ratios = results(rows).speedups(["w4a16"], [1], CHAINED)
    assert (ratios.complete, ratios.mean) == (False, pytest.approx(2))
    assert blocks.dense.speedups(results(rows)) == NOT_MEASURED


def test_recorded_times_count_only_on_their_own_gpu_and_never_as_the_best_peer(results, tmp_path):
    recorded = timed(4, format="w4a16", layer=FIRST, m=1, contender="trtllm")
    tables.TRTLLM.write(tmp_path, [recorded])
    data = results(cell(FIRST, mixgemm=(2,)))
    assert data.speedups(["w4a16"], [1], CHAINED, "trtllm").values == {FIRST: 2}
    assert data.speedups(["w4a16"], [1], CHAINED).values == {FIRST: 50}
    elsewhere = results([row | {"gpu": "H200"} for row in cell(FIRST, mixgemm=(2,))])
    assert elsewhere.speedups(["w4a16"], [1], CHAINED, "trtllm").values == {}


def test_the_automatic_tile_stands_for_its_family(results):
    data = results(cell(FIRST, "w8a8", mixgemm=(5,), mixgemm_dp4a=(6,), mixgemm_float=(3,)))
    assert data.costs(["w8a8"], [1], CHAINED, "mma").values == {FIRST: 1}
    assert data.speedups(["w8a8"], [1], CHAINED, OUR_FASTEST, "mixgemm_dp4a").mean == 0.5


def test_a_step_compares_two_full_timings(results):
    place = {"format": "w4a16", "layer": FIRST}
    rows = [timed(8, step=17, m=16, **place), timed(10, step=17, m=17, **place)]
    rows += [{"gpu": GPU, "step": 641, "m": m, "screened_us": m, **place} for m in (640, 641)]
    assert results(rows, tables.SMOOTHNESS).steps(CHAINED).values == {f"w4a16 {FIRST} M=17": 1.25}


def test_regret_weighs_both_modes_and_hides_the_layer(results):
    place = {"format": "w4a16", "layer": "secret", "m": 8}
    times = [("automatic", 4, 9), ("listed", 1, 100), ("listed", 5, 5)]
    data = results([timed(*t, contender=name, **place) for name, *t in times], tables.SELECTION)
    assert data.regrets().values == {"#1 w4a16 M=8": pytest.approx(1.2)}


def test_scale_costs_are_against_no_scales(results):
    rows = [timed(t, layer=FIRST, m=8, contender=name) for name, t in (("none", 8), ("g128", 9))]
    assert results(rows, tables.SCALES).scale_costs("g128", 8, CHAINED).values == {FIRST: 1.125}


def target(data, name):
    (found,) = (t for section in SECTIONS.values() for t in section(data) if t.name == name)
    return found.verdict, [round(ratios.mean, 3) for ratios in found.ratios if ratios.values]


def format_rows(format, times, layers=DENSE_LAYERS):
    return [
        timed(time, format=format, layer=layer, m=m, contender=name)
        for layer in layers
        for m in DENSE_TOKENS
        for name, time in times.items()
    ]


def test_recorded_peers_stand_in_but_cannot_meet_a_target(results, tmp_path):
    peers = dict.fromkeys(format_peers_of("fp8", 1), 30)
    tables.FORMAT_PEERS.write(tmp_path, format_rows("fp8", peers | {"cublas": 1}))
    alone = results(format_rows("fp8", {"mixgemm": 10, "cublas": 40}), tables.FORMATS)
    assert target(alone, "fp8 M=1") == ("partial", [3, 3])
    assert RECORDED in blocks.formats.format_peers(alone)
    assert "formats: fp8, the peers in the same run: 20 of 20 cases" in gaps.missing(alone)

    together = results(format_rows("fp8", peers | {"mixgemm": 10, "marlin": 20}), tables.FORMATS)
    assert target(together, "fp8 M=1") == ("met", [2, 2])
    assert RECORDED not in blocks.formats.format_peers(together)
    assert not any(line.startswith("formats: fp8,") for line in gaps.missing(together))


def test_a_format_that_lacks_layers_gets_a_table_that_names_the_rest(results):
    times = {"mixgemm": 10, "cublas": 20}
    rows = format_rows("int8", times) + format_rows("Q4_K", times, DENSE_LAYERS[:2])[:-2]
    whole, scope, part = blocks.formats.formats(results(rows, tables.FORMATS)).split("\n\n")
    assert "| int8 | 2.00 |" in whole
    assert (scope, "| Q4_K | 2.00" in part) == (f"On {DENSE_LAYERS[0]} alone:", True)


def test_gguf_types_are_held_to_the_plain_format_of_their_size(results):
    rows = format_rows("Q4_K", {"mixgemm": 12, "mixgemm_int4": 10})
    data = results(rows + format_rows("Q6_K", {"mixgemm": 12, "mixgemm_int8": 10}), tables.FORMATS)
    assert target(data, "Q4_K M=16 time against int4") == ("met", [1.2, 1.2])
    assert target(data, "Q6_K M=16 time against int8") == ("missed", [1.2, 1.2])


def test_the_lead_with_skewed_routing_needs_peers_with_that_routing(results, tmp_path):
    def rows(ours=None, theirs=None, **place):
        return [
            timed(time, format="int4", layer=layer, m=128, contender=name, **place)
            for layer in EXPERT_LAYERS
            for name in ("mixgemm", *expert_peers_of("int4", layer, 128))
            if (time := ours if name == "mixgemm" else theirs)
        ]

    name, even = "int4 M=128 lead with skewed routing against even", rows(10, 20, arch=90)
    even = [row | {"routing": "even"} for row in even]
    tables.EXPERT_PEERS.write(tmp_path, rows(theirs=20))
    data = results(even + rows(12, arch=90, routing="skewed"), tables.EXPERTS)
    assert target(data, name) == ("no data", [])
    assert data.skew_costs("int4", [128], CHAINED).mean == pytest.approx(1.2)
    data = results(even + rows(12, 18, arch=90, routing="skewed"), tables.EXPERTS)
    assert target(data, name) == ("missed", [0.75, 0.75])


def test_a_decode_step_is_held_to_the_best_kernels_and_prefill_to_the_default(results):
    times = {"mixgemm": (2, 10), "default": (4, 11), "marlin": (3, 5), "humming": (5, 5)}
    rows = [
        {
            "model": "llama3-8b",
            "batch": 1,
            "kernels": name,
            "step_ms": step,
            "first_token_ms": first,
        }
        for name, (step, first) in times.items()
    ]
    data = results(rows, SERVING)
    assert target(data, "llama3-8b batch 1 step over the best peer") == ("met", [1.5])
    assert target(data, "llama3-8b prefill over the default") == ("partial", [1.1])


@pytest.mark.parametrize(
    ("goal", "kind", "complete", "verdict", "worst"),
    [
        (1.9, {}, True, "met", "a 1.00"),
        (1.9, {}, False, "partial", "a 1.00 (incomplete)"),
        (2.1, {}, False, "missed", "a 1.00 (incomplete)"),
        (1.9, {"every_case": True}, True, "missed", "a 1.00"),
        (2.1, {"at_most": True}, True, "met", "b 4.00"),
        (2.1, {"at_most": True, "every_case": True}, True, "missed", "b 4.00"),
    ],
)
def test_verdicts(goal, kind, complete, verdict, worst):
    target = Target("", [Ratios({"a": 1, "b": 4}, complete)], [goal], **kind)
    assert target.columns()[3:] == [verdict, worst]


def test_a_target_must_be_met_in_both_modes():
    assert (
        Target("", [Ratios({"a": 2}, True), Ratios({"a": 1}, True)], [1.5, 1.2]).verdict == "missed"
    )


def test_merging_replaces_whole_cells_and_refuses_another_gpu(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    tables.GRID.write(old, cell(FIRST, mixgemm=(1,)) + cell(SECOND, mixgemm=(2,)))
    tables.GRID.write(new, cell(FIRST, mixgemm=(3,))[-1:])
    tables.GRID.merge(new, old)
    assert list(Results(old).cell("w4a16", FIRST, 1)) == ["mixgemm", "mixgemm_mma"]
    assert Results(old).speedups(["w4a16"], [1], CHAINED).values == {SECOND: 50}
    tables.GRID.write(new, [row | {"gpu": "H200"} for row in cell(FIRST)])
    with pytest.raises(ValueError, match="mix GPUs"):
        tables.GRID.merge(new, old)


def test_only_marked_text_is_rewritten(results):
    data = results([row for layer in LAYERS for row in cell(layer, mixgemm=(50, 80))])
    filled = blocks.fill("a\n<!-- bench:speedups -->\nold\n<!-- /bench -->\nb", data)
    table = "| M | W4A16 |\n| --- | --- |\n| 1 | 2.00 / 1.25 |"
    assert filled == f"a\n<!-- bench:speedups -->\n{table}\n<!-- /bench -->\nb"
    assert blocks.fill(filled, data) == filled
    with pytest.raises(ValueError, match="no block is called sppedups"):
        blocks.fill("<!-- bench:sppedups --><!-- /bench -->", data)


def test_without_data_no_figure_is_shown(tmp_path, capsys):
    empty = Results(tmp_path)
    shown = {name for name, block in blocks.BLOCKS.items() if block(empty) != NOT_MEASURED}
    assert shown == {"gpu", "a100"}
    main(["--results", str(tmp_path)])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert all("no data" in line or "Planned" in line for line in lines)
    assert len(lines) > 300
