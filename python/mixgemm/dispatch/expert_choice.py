"""The routing and the tiles that a call on experts runs on: tuned ones, else the cost model's."""

from bisect import bisect_left
from functools import lru_cache

from mixgemm.catalog.expert_kernels import SORTED, SUMMING, UNSORTED
from mixgemm.catalog.kernels import Kernel
from mixgemm.dispatch import tuned
from mixgemm.dispatch.expert_cost import GroupedCosts
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertTiles, schedulers_of
from mixgemm.dispatch.expert_legal import expert_tile_kernels
from mixgemm.dispatch.gpus import Gpu
from mixgemm.dispatch.legal import runnable
from mixgemm.dispatch.tile import Tile

# The model chooses at these numbers of tokens, and a batch takes the choice at the next one.
BATCHES = tuple(sorted({1, 3} | {step << shift for step in (2, 3) for shift in range(16)}))
_MAX_UNSORTED_CHOICES = 1024  # Every block reads all the ids.
_MAX_SUMMING_TOKENS = 4  # Tokens that share an expert each read its weights.
# What a routing's other kernels add to the products.
ROUTING_MICROSECONDS = {SORTED: 6.0, UNSORTED: 2.0, SUMMING: 0.0}


class ExpertChooser:
    """One layer's choice for any number of tokens."""

    def __init__(self, layer: ExpertLayer, gpu: Gpu) -> None:
        products = tuple(runnable(product, gpu) for product in layer.products)
        self.layer, self._gpu = layer._replace(products=products), gpu
        self._costs: dict[tuple[int, str], GroupedCosts] = {}
        self._tuned = [
            (m, tiles)
            for m, tiles in tuned.expert_winners(self.layer, gpu)
            if self._allows(m, tiles)
        ]
        self._modelled = [self.ranked(m, 1)[0][1] for m in BATCHES if m < 2 * layer.pass_tokens]

    def __call__(self, m: int) -> ExpertTiles:
        return (
            self.tuned(m) or self._modelled[min(bisect_left(BATCHES, m), len(self._modelled) - 1)]
        )

    def tuned(self, m: int) -> ExpertTiles | None:
        """The winner at the nearest tuned number of tokens that is under twice this one."""
        return next((tiles for tuned_m, tiles in self._tuned if m <= tuned_m < 2 * m), None)

    def all_choices(self) -> set[ExpertTiles]:
        return {*self._modelled, *(tiles for _, tiles in self._tuned)}

    def kernels(self, choice: ExpertTiles) -> list[Kernel]:
        return [
            by_tile[tile]
            for by_tile, tile in zip(self.legal(choice.routing), choice.tiles, strict=True)
        ]

    def all_kernels(self) -> set[Kernel]:
        """All that the automatic choices launch, for any number of tokens."""
        return {kernel for choice in self.all_choices() for kernel in self.kernels(choice)}

    def legal(self, routing: str) -> list[dict[Tile, Kernel]]:
        """For each product."""
        products, top_k = self.layer.products, max(self.layer.top_k, 1)
        return [
            expert_tile_kernels(product, self._gpu, scheduler, top_k)
            for product, scheduler in zip(
                products, schedulers_of(routing, len(products)), strict=True
            )
        ]

    def routings(self, m: int) -> list[str]:
        layer = self.layer
        if len(layer.products) == 1 or layer.reorders_columns:
            return [SORTED]
        few = m * layer.top_k <= _MAX_UNSORTED_CHOICES
        wanted = {SORTED: True, UNSORTED: few, SUMMING: few and m <= _MAX_SUMMING_TOKENS}
        return [routing for routing in wanted if wanted[routing] and all(self.legal(routing))]

    def ranked(self, m: int, count: int) -> list[tuple[float, ExpertTiles]]:
        """Microseconds and choices, from the cheapest. In each routing, one product at a time takes
        its `count` best tiles while the other keeps its best."""
        choices = {}
        for routing in self.routings(m):
            products = self._ranked_tiles(m, routing, count)
            best = [tiles[0] for tiles in products]
            for index, tiles in enumerate(products):
                for other in tiles:
                    times, chosen = zip(*best[:index], other, *best[index + 1 :], strict=True)
                    choices[ExpertTiles(routing, chosen)] = ROUTING_MICROSECONDS[routing] + sum(
                        times
                    )
        return sorted(((time, tiles) for tiles, time in choices.items()), key=lambda item: item[0])

    def costs(self, routing: str) -> list[GroupedCosts]:
        """For each product."""
        products = self.layer.products
        keys = list(enumerate(schedulers_of(routing, len(products))))
        for key in keys:
            if key not in self._costs:
                by_tile = self.legal(routing)[key[0]]
                self._costs[key] = GroupedCosts(products[key[0]], self._gpu, by_tile)
        return [self._costs[key] for key in keys]

    def _ranked_tiles(self, m: int, routing: str, count: int) -> list[list[tuple[float, Tile]]]:
        layer, ranked = self.layer, []
        for costs in self.costs(routing):
            times = costs.microseconds(
                min(m, layer.pass_tokens), max(layer.top_k, 1), layer.experts
            )
            order = times.argsort(kind="stable")[:count]
            ranked.append([(float(times[i]), costs.tiles[i]) for i in order])
        return ranked

    def _allows(self, m: int, choice: ExpertTiles) -> bool:
        if choice.routing not in self.routings(m) or len(choice.tiles) != len(self.layer.products):
            return False
        pairs = zip(choice.tiles, self.legal(choice.routing), strict=True)
        return all(tile in by_tile for tile, by_tile in pairs)


expert_chooser = lru_cache(maxsize=256)(ExpertChooser)
tuned.on_change(expert_chooser.cache_clear)
