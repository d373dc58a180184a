import importlib.util
import re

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


@pytest.fixture(autouse=True)
def _states_can_hold_the_scales(request):
    import torch

    if re.search("mxfp|ue8m0", request.node.name) and not hasattr(torch, "float8_e8m0fnu"):
        pytest.skip("this PyTorch has no type for E8M0 scales")
