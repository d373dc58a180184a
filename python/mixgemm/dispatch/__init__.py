"""Picks a tile for a product, from its shape and a description of the GPU. It needs no GPU."""

from mixgemm.dispatch.choice import choose_tile, ranked_tiles
from mixgemm.dispatch.gpus import Gpu, describe_gpu, named_gpu
from mixgemm.dispatch.listing import legal_tiles
from mixgemm.dispatch.planning import Plan, plan
from mixgemm.dispatch.problem import Problem
from mixgemm.dispatch.tile import Tile, parse_tile

__all__ = [
    "Gpu",
    "Plan",
    "Problem",
    "Tile",
    "choose_tile",
    "describe_gpu",
    "legal_tiles",
    "named_gpu",
    "parse_tile",
    "plan",
    "ranked_tiles",
]
