"""The shipped costs against the recorded sweep. Nothing is timed here."""

import pytest

pytest.importorskip("torch", minversion="2.7", reason="E8M0 scales need it")

from bench import tables
from bench.cost_model import fit
from bench.cost_model.swept_formats import OTHERS
from bench.harness import weights

from mixgemm.dispatch.cost import fitted_weights


@pytest.fixture(scope="module")
def sweep():
    return tables.group(tables.SWEEP.read(tables.RESULTS), ["format"])


@pytest.mark.parametrize("format", OTHERS)
def test_a_formats_choices_are_near_its_fastest_tiles(format, sweep, monkeypatch):
    monkeypatch.setattr(weights, "DEVICE", "cpu")
    assert fit.regrets(fit.read_samples(sweep[format,]), fitted_weights()).mean() < 1.035
