"""Tables of dense layers in the other formats."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from bench.harness.formats import DENSE_FORMATS, DENSE_LAYERS, DENSE_TOKENS
from bench.peers import FORMAT_PEERS
from bench.report.figures import BEST_PEER, Results
from bench.report.labels import format_label
from bench.report.markdown import ISOLATED, RECORDED, Line, paragraphs, tokens_across
from bench.tables import TIMES


def _tables(results: Results, names: Iterable[str], over: str, modes: Sequence[str]) -> str:
    """Formats that were timed in full on fewer layers get a table of their own, which says so."""
    by_layers: dict[tuple[str, ...], dict[str, Line]] = defaultdict(dict)
    recorded = False
    for name in names:
        speedups = partial(results.format_speedups, name, over=over)
        whole = {layer: speedups(DENSE_TOKENS, TIMES[0], layers=[layer]) for layer in DENSE_LAYERS}
        if layers := tuple(layer for layer, ratios in whole.items() if ratios.complete):
            by_layers[layers][format_label(name)] = partial(speedups, layers=layers)
            recorded |= any(whole[layer].recorded for layer in layers)
    parts = []
    for layers, lines in sorted(by_layers.items(), key=lambda item: -len(item[0])):
        if layers != DENSE_LAYERS:
            parts.append(f"On {' and '.join(layers)} alone:")
        parts.append(tokens_across("Format", lines, DENSE_TOKENS, modes))
    return paragraphs(*parts, RECORDED * recorded)


def formats(results: Results) -> str:
    return _tables(results, (f for f in DENSE_FORMATS if not f.endswith("_a8")), "cublas", ISOLATED)


def format_peers(results: Results) -> str:
    return _tables(results, FORMAT_PEERS, BEST_PEER, TIMES)


BLOCKS = (formats, format_peers)
