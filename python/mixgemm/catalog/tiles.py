"""tiles.csv: the shapes that kernels are compiled for, and the registers that each may use."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

Shape = tuple[int, int, int]

TABLE = Path(__file__).with_name("tiles.csv")
FAMILIES = ("decode", "mma", "wgmma", "dp4a")
STREAMING_FAMILIES = ("decode", "dp4a")  # their weights go straight into registers


class Spec(NamedTuple):
    """A row of the table, as `Spec` in csrc/core/tile.h, and the kernels that it is for."""

    family: str
    threadblock: Shape  # the smallest that it runs
    warp: Shape
    stages: int
    max_warps: int
    registers: int
    quantized_input: bool
    bits: frozenset[int]  # Codes of 3, 5 and 6 bits take registers to join their two planes.
    scale_kinds: frozenset[str]

    @property
    def name(self) -> str:
        """Rows that differ only in their registers share a name."""
        block, warp = ("x".join(map(str, shape)) for shape in (self.threadblock, self.warp))
        return f"{self.family}_{block}_{warp}_s{self.stages}"


@cache
def specs(table: Path = TABLE) -> tuple[Spec, ...]:
    with table.open(encoding="utf-8") as file:
        return tuple(_spec(row) for row in csv.DictReader(file))


def _spec(row: dict[str, str]) -> Spec:
    return Spec(
        family=row["family"],
        threadblock=(int(row["m"]), int(row["n"]), int(row["k"])),
        warp=(int(row["warp_m"]), int(row["warp_n"]), int(row["warp_k"])),
        stages=int(row["stages"]),
        max_warps=int(row["max_warps"]),
        registers=int(row["registers"]),
        quantized_input=row["input"] == "byte",
        bits=frozenset(map(int, row["bits"].split())),
        scale_kinds=frozenset(row["scales"].split()),
    )
