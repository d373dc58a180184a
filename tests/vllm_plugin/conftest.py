"""These tests need vLLM, which scripts/vllm.sh installs. They run its layers on the CPU backend."""

import importlib.util

import pytest

if not importlib.util.find_spec("vllm"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def _process_group(tmp_path_factory):
    import vllm_process

    vllm_process.start(0, 1, tmp_path_factory.mktemp("group") / "store")


@pytest.fixture
def config(_process_group):
    """The configuration under which layers are built."""
    import torch
    import vllm_process

    torch.manual_seed(0)
    with vllm_process.configured() as config:
        yield config


@pytest.fixture
def log(caplog):
    """The plug-in's messages. vLLM keeps them from the root logger, where pytest listens."""
    import logging

    logger = logging.getLogger("vllm.mixgemm")
    caplog.set_level(logging.INFO, logger.name)
    logger.addHandler(caplog.handler)
    yield lambda: list(
        dict.fromkeys(r.getMessage() for r in caplog.records if r.name == logger.name)
    )
    logger.removeHandler(caplog.handler)


@pytest.fixture
def repacked(monkeypatch):
    """The layers that reach vLLM's kernels, whose compiled parts a CPU lacks."""
    from vllm.model_executor.kernels import linear

    layers = []
    for candidates in (linear._POSSIBLE_KERNELS, linear._POSSIBLE_INT8_KERNELS):
        for kernel in candidates[linear.PlatformEnum.CPU]:
            monkeypatch.setattr(
                kernel, "process_weights_after_loading", staticmethod(layers.append)
            )
    return layers
