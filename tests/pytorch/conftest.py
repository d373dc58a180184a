import importlib.util

import pytest

if not all(importlib.util.find_spec(package) for package in ("torch", "transformers")):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded_and_single_threaded():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
