"""Check and time mixgemm beside the peers: every format, layer and number of tokens of the grid.

Without --peers, cuBLAS is the only peer.
"""

import argparse
import functools
from collections.abc import Iterator
from functools import partial

from bench import tables
from bench.dense.variants import ENTRIES
from bench.harness import session
from bench.harness.contest import Layer, contest
from bench.harness.layers import FORMATS, LAYERS, TOKENS, takes_part
from bench.harness.weights import RandomWeight
from bench.peers import files, grid, peers_of
from bench.peers.floor import floor


@functools.lru_cache(maxsize=1)
def make_layer(format: str, layer: str) -> Layer:
    return Layer(RandomWeight(LAYERS[layer], FORMATS[format]), TOKENS)


def measure(args: argparse.Namespace, format: str, layer_name: str, m: int) -> Iterator[tables.Row]:
    layer = make_layer(format, layer_name)
    x = layer.weight.activations(m)
    names = peers_of(format, m) if args.peers else ["cublas"]
    peers = [getattr(grid, name) for name in names] + [floor] * (m == 1)
    contenders = {peer.__name__: partial(layer.peer_entry, peer, x) for peer in peers} | {
        name: partial(enter, layer, x)
        for name, enter in ENTRIES.items()
        if takes_part(name, format, m)
    }
    return contest(m, contenders, format, args.contenders)


def plan(args: argparse.Namespace) -> session.Plan:
    cells = [(format, layer, m) for format in FORMATS for layer in LAYERS for m in TOKENS]
    if args.peers is None:
        return session.Plan(tables.GRID, cells, partial(measure, args))
    files.unpack(args.peers)
    return session.Plan(tables.GRID, cells, partial(measure, args), files.load_vllm)
