"""Makes this process a vLLM worker on the CPU. Import it before vLLM."""

import contextlib
import os

import torch
from bench.serving.environment import ENVIRONMENT

os.environ.update(ENVIRONMENT, VLLM_TARGET_DEVICE="cpu", MIXGEMM_VLLM="1")


@contextlib.contextmanager
def configured(**parts):
    from vllm.config import VllmConfig, set_current_vllm_config

    config = VllmConfig(**parts)
    with set_current_vllm_config(config):
        yield config


def start(rank, processes, store):
    from vllm.distributed import init_distributed_environment, initialize_model_parallel
    from vllm.model_executor.layers.quantization import auto_gptq
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    # No engine runs here, and this check asks for what only an engine needs.
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    # GPTQ's method asks whether Marlin has the format, and on a CPU hears that it has only 4 bits.
    auto_gptq.verify_marlin_supported = lambda **_: None
    # Models look this compiled op up as they are built, though a CPU never calls it.
    torch.library.define("_C::silu_and_mul", "(Tensor(a!) out, Tensor x) -> ()")
    torch.accelerator.empty_cache = lambda: None
    load_general_plugins()
    with configured():
        init_distributed_environment(processes, rank, f"file://{store}", rank, backend="gloo")
        initialize_model_parallel(processes)
