"""Check and time `moe` beside the peers: with even and skewed routing, and held to sm_80.

Without --peers, mixgemm runs alone, and the report takes the peers' recorded times.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch import Tensor

from bench import tables
from bench.dense.variants import held_to_sm80
from bench.experts.layers import Reference, error_bound, workload
from bench.experts.shapes import CELLS, TOKENS, format_of, shape_of
from bench.harness import session
from bench.harness.contest import Entry, contest, peer_bound, relative_error
from bench.harness.mixture import Mixture, sample
from bench.peers import expert_peers_of, files
from bench.peers import experts as peers
from mixgemm.dispatch.expert_choice import expert_chooser

Launches = Sequence[tuple[Any, Any, Any]]  # x, ids and weights; x is the same in all


def our_entry(format: str, layer: str, arch: int, launches: Launches) -> Entry:
    work, context = workload(format, layer), held_to_sm80 if arch == 80 else nullcontext
    reference = Reference(work, *launches[-1])
    with context():
        tile = expert_chooser(*work.layer())(len(launches[0][0]))
        calls = work.calls(launches)
    return Entry(calls, reference.error, error_bound(format, layer), tile, context)


class PeerLayer:
    """A layer, and each peer's packing of it, made when first needed.

    Its values are drawn as mixgemm's are. One copy stays cold, since each launch has a new routing.
    """

    def __init__(self, format: str, layer: str) -> None:
        self._names = format, layer
        self._mixture = Mixture(format_of(format, layer), shape_of(format, layer))
        self._runs: dict[str, peers.Run] = {}
        self._expected = functools.cache(self._mixture.expected)

    def entry(self, name: str, launches: Launches) -> Entry:
        if name not in self._runs:
            tokens = [m for m in TOKENS if name in expert_peers_of(*self._names, m)]
            self._runs[name] = getattr(peers, name)(self._mixture, tokens)

        def error(result: Tensor) -> float:
            return relative_error(sample(result), self._expected(*launches[-1]))

        calls = [partial(self._runs[name], *arrays) for arrays in launches]
        return Entry(calls, error, peer_bound(self._mixture.format.quantize_input))


peer_layer = functools.lru_cache(maxsize=1)(PeerLayer)


def measure(
    args: argparse.Namespace, format: str, layer: str, arch: int, routing: str, m: int
) -> Iterator[tables.Row]:
    """Every contender gets the same x and the same routings."""
    launches = workload(format, layer).inputs(m, skewed=routing == "skewed")
    contenders = {"mixgemm": partial(our_entry, format, layer, arch, launches)}
    for name in expert_peers_of(format, layer, m, arch) if args.peers else ():
        contenders[name] = partial(peer_layer(format, layer).entry, name, launches)
    return contest(m, contenders, f"{format} experts", args.contenders)


def plan(args: argparse.Namespace) -> session.Plan:
    alone = session.Plan(tables.EXPERTS, CELLS, partial(measure, args))
    if args.peers is None:
        return alone
    files.unpack_extras(args.peers)
    return alone._replace(prepare=files.load_extras, patience=session.COMPILING_PATIENCE)
