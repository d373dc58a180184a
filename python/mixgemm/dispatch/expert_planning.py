"""`plan` for a layer of experts."""

from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertLayer
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.tile import Tile

_SHOWN = 5


def explain_experts(layer: ExpertLayer, gpu: Gpu, m: int) -> tuple[Tile, int, list[str]]:
    """The first product's tile, the blocks that have work in it with even routing, and why."""
    chooser = expert_chooser(layer, gpu)
    choice, ranked = chooser(m), chooser.ranked(m, _SHOWN)
    best_of_routing = {tiles.routing: tiles for _, tiles in reversed(ranked)}
    shown = {*(tiles for _, tiles in ranked[:_SHOWN]), *best_of_routing.values()}
    reason = (
        "`mixgemm tune` timed it as the fastest"
        if chooser.tuned(m)
        else "the cost model puts it first"
    )
    lines = [
        f"{choice} wins: {reason}.",
        f"  {'model us':>10}  routing, and a tile for each product",
        *(f"  {time:>10.1f}  {tiles}" for time, tiles in ranked if tiles in shown),
    ]
    costs, tile = chooser.costs(choice.routing)[0], choice.tiles[0]
    blocks = costs.blocks(m, layer.top_k, layer.experts)[costs.tiles.index(tile)]
    return tile, max(round(blocks), 1), lines
