"""What dispatch knows of a `moe` or `grouped_linear` call, and what it decides for one."""

from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple

from mixgemm.catalog.expert_kernels import SORTED, SUMMING, UNSORTED
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile, parse_tile

MAX_EXPERTS = 1024
MAX_PASS_CHOICES = 1 << 16  # of `moe`, which bounds its scratch


class ExpertShape(NamedTuple):
    """The sizes of a mixture-of-experts layer."""

    experts: int
    top_k: int
    hidden: int
    intermediate: int

    @property
    def products(self) -> tuple[tuple[int, int], ...]:
        """(N, K) of one expert's gate and up, and of its down."""
        return (2 * self.intermediate, self.hidden), (self.hidden, self.intermediate)

    def checked(self) -> "ExpertShape":
        if not self.top_k <= self.experts <= MAX_EXPERTS:
            raise ValueError(f"{self}: use at most {MAX_EXPERTS} experts, and no larger a top k")
        return self

    def layer(self, problem_of: Callable[[int, int], Problem]) -> "ExpertLayer":
        """`problem_of(n, k)` describes one expert's product."""
        return ExpertLayer(tuple(starmap(problem_of, self.products)), self.experts, self.top_k)

    def __str__(self) -> str:
        return f"{self.top_k}of{self.experts}x{self.hidden}x{self.intermediate}"


class ExpertLayer(NamedTuple):
    """`products` are one expert's, with m = 0: gate and up and then down, or a grouped one."""

    products: tuple[Problem, ...]
    experts: int
    top_k: int = 1
    reorders_columns: bool = False  # act-order weights, which need their rows sorted

    @property
    def pass_tokens(self) -> int:
        return max(1, MAX_PASS_CHOICES // max(self.top_k, 1))


class ExpertTiles(NamedTuple):
    """How the rows are routed, and a tile for each product."""

    routing: str
    tiles: tuple[Tile, ...]

    def __str__(self) -> str:
        return " ".join(map(str, (self.routing, *self.tiles)))


def schedulers_of(routing: str, products: int) -> tuple[str, ...]:
    return (UNSORTED, SUMMING) if routing == SUMMING else (routing,) * products


def parse_expert_tiles(text: str) -> ExpertTiles:
    routing, *tiles = text.split()
    if routing not in (SORTED, UNSORTED, SUMMING):
        raise ValueError(f"{routing!r} is no routing")
    return ExpertTiles(routing, tuple(map(parse_tile, tiles)))
