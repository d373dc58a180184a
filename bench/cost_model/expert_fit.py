"""Fit the grouped cost model to the sweep's timings, and write dispatch/expert_costs.csv.

The sweep times whole layers, so each time is the sum of two products and their routing.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import coo_array, vstack

from bench import tables
from bench.cost_model.costs_file import write_costs
from bench.experts.shapes import format_of, shape_of
from mixgemm.dispatch import named_gpu
from mixgemm.dispatch.expert_choice import ROUTING_MICROSECONDS, ExpertChooser
from mixgemm.dispatch.expert_cost import LIMITS, TERMS
from mixgemm.dispatch.expert_layer import ExpertLayer, parse_expert_tiles
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.dispatch.tile_arrays import Values

SHARPNESS = 4  # how much more a choice counts for being near its cell's best
FAMILY_PULL, ROW_PULL, CELL_PULL = 0.02, 0.04, 0.5  # towards one, the family's weights, and zero


class Sample(NamedTuple):
    cell: int
    rows: list[str]  # of the table, for each product
    terms: list[Values]
    routing: float
    time: float


def expert_layer(format: str, name: str) -> ExpertLayer:
    """The sweep has integers with 16-bit activations, and FP8 blocks with FP8 ones."""
    weights = format_of(format, name)
    scheme = weights.bits, weights.group_size, True, "fp8_block" if weights.quantize_input else None
    return shape_of(format, name).layer(
        lambda n, k: quantized_problem(0, n, k, *scheme, quantize_input=weights.quantize_input)
    )


def read_samples(folder: Path) -> Iterator[Sample]:
    timed = (row for row in tables.EXPERT_SWEEP.read(folder) if not row["failure"])
    cells = tables.group(timed, tables.EXPERT_SWEEP.cell)
    for cell, ((format, name, arch, m), rows) in enumerate(cells.items()):
        layer = expert_layer(format, name)
        chooser = ExpertChooser(layer, named_gpu("H100")._replace(arch=arch))
        counted = {
            routing: [(c, c.terms(m, layer.top_k, layer.experts)) for c in chooser.costs(routing)]
            for routing in chooser.routings(m)
        }
        for row in rows:
            routing, tiles = parse_expert_tiles(row["tile"])
            products = list(zip(counted.get(routing, ()), tiles, strict=False))
            if products and all(tile in costs.tiles for (costs, _), tile in products):
                places = [(costs, terms, costs.tiles.index(t)) for (costs, terms), t in products]
                yield Sample(
                    cell,
                    [costs.rows[i] for costs, _, i in places],
                    [terms[:, i] for _, terms, i in places],
                    ROUTING_MICROSECONDS[routing],
                    row["screened_us"],
                )


class Fit:
    """The unknowns are logarithms: each family's weights, each row's departure from its family's,
    and an error that a whole cell shares, since only the order within a cell matters."""

    def __init__(self, samples: list[Sample]) -> None:
        cells, rows, terms, self.routing, times = map(np.array, zip(*samples, strict=True))
        self.names, self.rows = np.unique(rows, return_inverse=True)
        self.rows, self.terms = self.rows.reshape(rows.shape), terms  # [sample, product, term]
        families, places = np.unique([n.split("_")[0] for n in self.names], return_inverse=True)
        self.families, self.family_of = families, len(self.names) + places
        self.cells, self.logs = cells, np.log(times)
        best = np.array([self.logs[cells == cell].min() for cell in cells])
        self.excess = self.logs - best
        self.importance = np.exp(-SHARPNESS * self.excess)
        self.pulls = np.repeat(
            [ROW_PULL, FAMILY_PULL, CELL_PULL],
            [len(self.names) * len(TERMS), len(families) * len(TERMS), cells.max() + 1],
        )
        self.first_cell = (len(self.names) + len(families)) * len(TERMS)

    def weights(self, unknowns: Values) -> dict[str, Values]:
        """Of the rows, and of the families, which serve rows that were not timed."""
        table = np.exp(unknowns[: self.first_cell]).reshape(-1, len(TERMS))
        table[: len(self.names)] *= table[self.family_of]
        return dict(zip([*self.names, *self.families], table, strict=True))

    def predict(self, unknowns: Values) -> tuple[Values, Values]:
        """Each sample's time, and its derivative by the logarithm of each term."""
        terms = self.terms * np.array(list(self.weights(unknowns).values()))[self.rows]
        limits = terms[..., : len(LIMITS)]
        limits *= (limits / np.cbrt((limits**3).sum(axis=-1, keepdims=True))) ** 2
        return terms.sum(axis=(1, 2)) + self.routing, terms

    def residuals(self, unknowns: Values) -> Values:
        shared = unknowns[self.first_cell + self.cells]
        errors = np.log(self.predict(unknowns)[0]) + shared - self.logs
        return np.concatenate([errors * self.importance, self.pulls * unknowns])

    def jacobian(self, unknowns: Values) -> object:
        times, slopes = self.predict(unknowns)
        count, shape = len(times), (len(times), len(unknowns))
        values = (slopes * (self.importance / times)[:, None, None]).ravel()
        samples = np.arange(count).repeat(slopes[0].size)
        total = coo_array(
            (self.importance, (np.arange(count), self.first_cell + self.cells)), shape
        )
        for rows in self.rows, self.family_of[self.rows]:
            columns = (rows[..., None] * len(TERMS) + np.arange(len(TERMS))).ravel()
            total += coo_array((values, (samples, columns)), shape)
        return vstack([total, coo_array(np.diag(self.pulls))]).tocsr()

    def regrets(self, unknowns: Values) -> Values:
        """For each cell, the time of the model's choice over the best."""
        order = np.lexsort((self.predict(unknowns)[0], self.cells))
        return np.asarray(np.exp(self.excess[order[np.unique(self.cells[order], True)[1]]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=tables.RESULTS, help="the sweep's folder")
    fit = Fit(list(read_samples(parser.parse_args().data)))
    start = np.zeros(len(fit.pulls))
    unknowns = least_squares(fit.residuals, start, fit.jacobian, max_nfev=40).x
    write_costs("expert_costs.csv", TERMS, fit.weights(unknowns))
    lost = fit.regrets(unknowns)
    print(f"The choice over the best: {lost.mean():.3f} in the mean, {lost.max():.2f} at worst")
