"""Fit the cost model's weights to the sweep's timings, and write them to dispatch/costs.csv."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bench import tables
from bench.cost_model.costs_file import write_costs
from bench.cost_model.swept_formats import COMMON, layer_problem
from bench.harness import weights as random_weights
from bench.harness.layers import FORMATS, Shape
from mixgemm.catalog.kernels import all_kernels
from mixgemm.dispatch import cost, named_gpu, parse_tile
from mixgemm.dispatch.tile_arrays import Values, cost_row, tile_arrays
from mixgemm.tuning.timer import Times

Key = str  # a row of costs.csv

SHARPNESS = 6  # how much more a tile counts for being near its cell's best
FAMILY_PULL, ROW_PULL = 0.02, 0.03  # towards weights of one, and towards the coarser fit's
PASSES = 6
# Other GPUs have other proportions, so no kernel may seem to beat DRAM or the tensor cores.
BOUNDS = {"dram": (0.8, 1.0), "tensor_cores": (0.95, np.inf)}
# Extra work moves no more bytes and multiplies no more, so it leaves those two weights as they are.
EXTRA_WORK_PULL = np.array([10 if term in BOUNDS else ROW_PULL for term in cost.TERMS])


class Samples(NamedTuple):
    keys: list[Key]
    cells: Values  # the number of each sample's cell
    terms: Values
    log_times: Values

    def excess(self) -> Values:
        """Each sample's time over its cell's best, as a logarithm."""
        best = np.full(int(self.cells.max()) + 1, np.inf)
        np.minimum.at(best, self.cells.astype(int), self.log_times)
        return np.asarray(self.log_times - best[self.cells.astype(int)])

    def importance(self) -> Values:
        return np.exp(-SHARPNESS / 2 * self.excess())


def read_samples(rows: Sequence[tables.Row]) -> Samples:
    keys, cells, terms, times = zip(*_samples(rows), strict=True)
    return Samples(list(keys), np.array(cells), np.array(terms).T, np.log(times))


def _samples(rows: Sequence[tables.Row]) -> Iterator[tuple[Key, int, Values, float]]:
    by_cell = tables.group((row for row in rows if row["tile"]), tables.SWEEP.cell)
    for number, ((format, layer, arch, m), timed) in enumerate(by_cell.items()):
        problem = layer_problem(format, Shape.parse(layer))._replace(m=m)
        gpu = named_gpu("H100")._replace(arch=arch)
        arrays = tile_arrays(problem, gpu)
        counted = cost.count_terms(problem, gpu, arrays, m)
        too_wide = arrays.too_wide(m)  # Dispatch never chooses these.
        places = {tile: i for i, tile in enumerate(arrays.tiles) if not too_wide[i]}
        for row in timed:
            if (tile := parse_tile(row["tile"])) in places:
                time = Times(row["chained_us"], row["isolated_us"]).both
                yield arrays.cost_rows[places[tile]], number, counted.terms[:, places[tile]], time


def fit_weights(
    terms: Values,
    log_times: Values,
    importance: Values,
    prior: Values,
    pull: Values | float,
) -> Values:
    def residuals(logs: Values) -> Values:
        errors = np.log(cost.combine(terms * np.exp(logs)[:, None])) - log_times
        return np.concatenate([errors * importance, pull * (logs - np.log(prior))])

    low, high = np.log([BOUNDS.get(term, (1e-4, 1e4)) for term in cost.TERMS]).T
    start = np.log(prior).clip(low + 0.02, high - 0.02)  # the solver sticks on a bound
    logs = least_squares(residuals, start, bounds=(low, high), loss="soft_l1", f_scale=0.05).x
    return np.asarray(np.exp(logs))


def fit_rows(
    samples: Samples, priors: Mapping[Key, Values], pull: Values | float
) -> dict[Key, Values]:
    """Only the order within a cell matters, so an error that all its tiles share is forgiven."""
    importance, cells = samples.importance(), samples.cells.astype(int)
    members, shared = _members(samples.keys), np.zeros(cells.max() + 1)
    for _ in range(PASSES):
        targets = samples.log_times - shared[cells]
        weights = {
            key: fit_weights(samples.terms[:, i], targets[i], importance[i], priors[key], pull)
            for key, i in members.items()
        }
        errors = samples.log_times - np.log(predict(samples, weights))
        shared = (
            0.8
            * np.bincount(cells, errors * importance)
            / np.bincount(cells, importance).clip(1e-9)
        )
    return {**priors, **weights}


def fit_families(samples: Samples) -> dict[Key, Values]:
    importance, ones = samples.importance(), np.ones(len(cost.TERMS))
    return {
        key: fit_weights(
            samples.terms[:, i], samples.log_times[i], importance[i], ones, FAMILY_PULL
        )
        for key, i in _members(map(_family, samples.keys)).items()
    }


def fit(common: Samples, others: Samples) -> dict[Key, Values]:
    """From coarse to fine: each family, each of its tiles, and that tile with extra work."""
    listed = set(map(cost_row, all_kernels().values()))
    common = common._replace(keys=list(map(_common_row, common.keys)))
    families = fit_families(common)
    priors = {key: families[_family(key)] for key in map(_common_row, listed)}
    tiles = fit_rows(common, priors, ROW_PULL)
    refined = fit_rows(others, {key: tiles[_common_row(key)] for key in listed}, EXTRA_WORK_PULL)
    return {key: (tiles if key == _common_row(key) else refined)[key] for key in listed}


def predict(samples: Samples, weights: dict[Key, Values]) -> Values:
    return cost.combine(samples.terms * np.array([weights[key] for key in samples.keys]).T)


def regrets(samples: Samples, weights: dict[Key, Values]) -> Values:
    """For each cell, the time of the model's choice over the best."""
    order = np.lexsort((predict(samples, weights), samples.cells))
    _, firsts = np.unique(samples.cells[order], return_index=True)
    return np.asarray(np.exp(samples.excess()[order[firsts]]))


def _members(keys: Iterable[Key]) -> dict[Key, list[int]]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return members


def _common_row(key: Key) -> Key:
    return key.partition("+")[0]


def _family(common_row: Key) -> Key:
    """The tile's family and kind of input, such as "wgmma_float"."""
    family, *_, input = common_row.split("_")
    return f"{family}_{input}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=tables.RESULTS, help="the sweep's folder")
    rows = tables.SWEEP.read(parser.parse_args().data)
    random_weights.DEVICE = "cpu"
    common = read_samples([row for row in rows if row["format"] in COMMON])
    others = read_samples([row for row in rows if row["format"] not in FORMATS])
    weights = fit(common, others)
    write_costs("costs.csv", cost.TERMS, weights)
    print("The choice over the best")
    for label, samples in ("int4 and int8", common), ("other formats", others):
        lost = regrets(samples, weights)
        print(f"  {label}: {lost.mean():.3f} in the mean, {lost.max():.2f} at worst")
