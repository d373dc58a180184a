import runpy
from pathlib import Path

import numpy as np
import pytest

import mixgemm as mg

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_public_header_is_where_get_include_says():
    assert (Path(mg.get_include()) / "mixgemm" / "normalize.cuh").is_file()


def test_the_block_is_causal_and_fills_int8():
    example = runpy.run_path(str(EXAMPLES / "integer_block.py"))
    random = np.random.default_rng(0)
    x = random.integers(-127, 128, (8, example["WIDTH"]), np.int8)
    weights = {
        name: random.integers(-32, 33, shape, np.int8) for name, shape in example["SHAPES"].items()
    }
    y = example["block"](np, x, weights)
    np.testing.assert_array_equal(np.abs(y).max(axis=1), np.full(8, 127, np.int8), strict=True)
    np.testing.assert_array_equal(example["block"](np, x[:5], weights), y[:5])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["integer_block.py", "normalize_in_cupy.py"])
def test_on_the_gpu(name, capsys):
    pytest.importorskip("cupy")
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert "the same bits" in capsys.readouterr().out
