"""Fit the cost model's weights to the sweep's timings, and write them to dispatch/costs.csv."""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bench import tables
from bench.harness.layers import SWEPT_FORMATS
from mixgemm.catalog.kernels import all_kernels
from mixgemm.dispatch import cost, named_gpu, parse_tile
from mixgemm.dispatch.problem import quantized_problem
from mixgemm.dispatch.tile_arrays import Values, tile_arrays, tile_name
from mixgemm.tuning.timer import Times

Key = str  # a row of costs.csv

SHARPNESS = 6  # how much more a tile counts for being near its cell's best
FAMILY_PULL, KERNEL_PULL = 0.02, 0.03  # towards weights of one, and towards the family's
PASSES = 6
# Other GPUs have other proportions, so no kernel may seem to beat DRAM or the tensor cores.
BOUNDS = {"dram": (0.8, 1.0), "tensor_cores": (0.95, np.inf)}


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


def read_samples(rows: Sequence[tables.Row]) -> Samples:
    keys, cells, terms, times = zip(*_samples(rows), strict=True)
    return Samples(list(keys), np.array(cells), np.array(terms).T, np.log(times))


def _samples(rows: Sequence[tables.Row]) -> Iterator[tuple[Key, int, Values, float]]:
    by_cell = tables.group((row for row in rows if row["tile"]), tables.SWEEP.cell)
    for number, ((format, layer, arch, m), timed) in enumerate(by_cell.items()):
        bits, group_size, quantize_input = SWEPT_FORMATS[format]
        n, k = map(int, layer.split("x"))
        problem = quantized_problem(m, n, k, bits, group_size, quantize_input=quantize_input)
        gpu = named_gpu("H100")._replace(arch=arch)
        arrays = tile_arrays(problem, gpu)
        counted = cost.count_terms(problem, gpu, arrays, m)
        too_wide = arrays.too_wide(m)  # Dispatch never chooses these.
        places = {tile: i for i, tile in enumerate(arrays.tiles) if not too_wide[i]}
        for row in timed:
            if (tile := parse_tile(row["tile"])) in places:
                time = Times(row["chained_us"], row["isolated_us"]).both
                yield arrays.names[places[tile]], number, counted.terms[:, places[tile]], time


def fit_weights(
    terms: Values,
    log_times: Values,
    importance: Values,
    prior: Values,
    pull: float,
) -> Values:
    def residuals(logs: Values) -> Values:
        errors = np.log(cost.combine(terms * np.exp(logs)[:, None])) - log_times
        return np.concatenate([errors * importance, pull * (logs - np.log(prior))])

    low, high = np.log([BOUNDS.get(term, (1e-4, 1e4)) for term in cost.TERMS]).T
    start = np.log(prior).clip(low + 0.02, high - 0.02)  # the solver sticks on a bound
    logs = least_squares(residuals, start, bounds=(low, high), loss="soft_l1", f_scale=0.05).x
    return np.asarray(np.exp(logs))


def fit(samples: Samples) -> dict[Key, Values]:
    """Only the order within a cell matters, so an error that all its tiles share is forgiven."""
    importance, cells = np.exp(-SHARPNESS / 2 * samples.excess()), samples.cells.astype(int)
    members, families = defaultdict(list), defaultdict(list)
    for index, key in enumerate(samples.keys):
        members[key].append(index)
        families[_family(key)].append(index)

    def fit_to(chosen: list[int], prior: Values, pull: float) -> Values:
        targets = (samples.log_times - shared[cells])[chosen]
        return fit_weights(samples.terms[:, chosen], targets, importance[chosen], prior, pull)

    shared, ones = np.zeros(cells.max() + 1), np.ones(len(cost.TERMS))
    priors = {family: fit_to(chosen, ones, FAMILY_PULL) for family, chosen in families.items()}
    for _ in range(PASSES):
        weights = {
            k: fit_to(chosen, priors[_family(k)], KERNEL_PULL) for k, chosen in members.items()
        }
        errors = samples.log_times - np.log(predict(samples, weights))
        shared = (
            0.8
            * np.bincount(cells, errors * importance)
            / np.bincount(cells, importance).clip(1e-9)
        )
    listed = set(map(tile_name, all_kernels().values()))
    return {key: weights.get(key, priors[_family(key)]) for key in listed}


def predict(samples: Samples, weights: dict[Key, Values]) -> Values:
    return cost.combine(samples.terms * np.array([weights[key] for key in samples.keys]).T)


def regrets(samples: Samples, weights: dict[Key, Values]) -> Values:
    """For each cell, the time of the model's choice over the best."""
    order = np.lexsort((predict(samples, weights), samples.cells))
    _, firsts = np.unique(samples.cells[order], return_index=True)
    return np.asarray(np.exp(samples.excess()[order[firsts]]))


def _family(key: Key) -> tuple[str, str]:
    """And the kind of input."""
    return key.partition("_")[0], key.rpartition("_")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=tables.RESULTS, help="the sweep's folder")
    samples = read_samples(tables.SWEEP.read(parser.parse_args().data))
    weights = fit(samples)
    with Path(cost.__file__).with_name("costs.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["tile", *cost.TERMS])
        writer.writerows([key, *(f"{w:.3g}" for w in weights[key])] for key in sorted(weights))
    lost = regrets(samples, weights)
    print(f"The choice over the best: {lost.mean():.3f} in the mean, {lost.max():.2f} at worst")
