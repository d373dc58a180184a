"""Check and time every weight format on four layers, beside its peers or else beside int4 or int8.

Without --peers, cuBLAS is the only peer, and the report takes the others' recorded times.
"""

import argparse
import functools
from collections.abc import Iterator
from functools import partial

import torch

import mixgemm as mg
from bench import tables
from bench.dense.our_formats import MAKERS
from bench.harness import session, weights
from bench.harness.coded_weights import CodedWeight
from bench.harness.contest import Entry, Ours, Theirs, contest, peer_bound, product_error
from bench.harness.formats import (
    BASELINES,
    DENSE_FORMATS,
    DENSE_LAYERS,
    DENSE_TOKENS,
    WEIGHT_FORMATS,
)
from bench.harness.layers import LAYERS, Shape
from bench.harness.weights import DTYPE
from bench.peers import files, format_peers_of
from bench.peers import formats as peers
from mixgemm.gpu.preparation import load_kernels
from mixgemm.tuning.workload import cold_copies


class FormatLayer:
    """A layer in one format, and each contender's cold copies of it."""

    def __init__(self, format: str, shape: Shape) -> None:
        self._format = format
        self._peers: dict[str, Theirs] = {}
        self._quantize_input = None
        if format in WEIGHT_FORMATS:
            self._weight = CodedWeight(WEIGHT_FORMATS[format], *shape)
            self._quantize_input = self._weight.format.quantize_input
            self.ours = {"mixgemm": self._copies(self._weight.ours(), self._weight.dense())}
        else:
            baseline = CodedWeight(WEIGHT_FORMATS[BASELINES[format]], *shape)
            weight, dense = MAKERS[format](shape), torch.empty(shape, device=weights.DEVICE)
            self.ours = {
                "mixgemm": self._copies(weight, weight.dequantize(out=dense)),
                f"mixgemm_{BASELINES[format]}": self._copies(baseline.ours(), baseline.dense()),
            }

    def our_entry(self, name: str, x: torch.Tensor) -> Entry:
        return self.ours[name].entry(x, quantize_input=self._quantize_input)

    def peer_entry(self, name: str, x: torch.Tensor) -> Entry:
        dense = self.ours["mixgemm"].dense
        if name not in self._peers:
            if name == "cublas":
                self._peers[name] = Theirs.of((dense.to(DTYPE),), torch.nn.functional.linear)
            else:
                tokens = [m for m in DENSE_TOKENS if name in format_peers_of(self._format, m)]
                self._peers[name] = Theirs.of(*getattr(peers, name)(self._weight, tokens))
        calls = self._peers[name].calls(x)
        return Entry(calls, product_error(x, dense), peer_bound(self._quantize_input))

    def _copies(self, weight: mg.QuantizedWeight, dense: torch.Tensor) -> Ours:
        load_kernels([weight], DTYPE, self._quantize_input)
        return Ours(cold_copies(weight), dense)


@functools.lru_cache(maxsize=1)
def make_layer(format: str, layer: str) -> FormatLayer:
    return FormatLayer(format, LAYERS[layer])


def measure(args: argparse.Namespace, format: str, layer_name: str, m: int) -> Iterator[tables.Row]:
    layer = make_layer(format, layer_name)
    x = torch.randn(m, LAYERS[layer_name].k, dtype=DTYPE, device=weights.DEVICE)
    names = format_peers_of(format, m) if args.peers else ["cublas"]
    contenders = {name: partial(layer.our_entry, name, x) for name in layer.ours}
    contenders |= {name: partial(layer.peer_entry, name, x) for name in names}
    return contest(m, contenders, format, args.contenders)


def plan(args: argparse.Namespace) -> session.Plan:
    cells = [(f, layer, m) for f in DENSE_FORMATS for layer in DENSE_LAYERS for m in DENSE_TOKENS]
    alone = session.Plan(tables.FORMATS, cells, partial(measure, args))
    if args.peers is None:
        return alone
    files.unpack_extras(args.peers)
    return alone._replace(prepare=files.load_extras, patience=session.COMPILING_PATIENCE)
