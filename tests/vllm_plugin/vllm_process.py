"""Makes this process a vLLM worker on the CPU. Import it before vLLM."""

import contextlib
import functools
import importlib
import json
import os
import tempfile
from pathlib import Path

import torch
from bench.serving.environment import ENVIRONMENT

os.environ.update(ENVIRONMENT, VLLM_TARGET_DEVICE="cpu", MIXGEMM_VLLM="1")

_METHODS = "vllm.model_executor.layers.quantization"
_COMPRESSED_EXPERTS = "compressed_tensors.compressed_tensors_moe.compressed_tensors_moe"


def model_config(folder):
    from vllm import ModelRegistry
    from vllm.config import ModelConfig

    (architecture,) = json.loads(Path(folder, "config.json").read_text())["architectures"]
    # Given the class, vLLM need not start another process to inspect it.
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    return ModelConfig(str(folder), skip_tokenizer_init=True, max_model_len=64, dtype="bfloat16")


@functools.cache
def _any_model():
    """Some of vLLM's methods ask the model's config for the type of the activations."""
    from transformers import LlamaConfig

    with tempfile.TemporaryDirectory() as folder:
        LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(folder)
        return model_config(folder)


@contextlib.contextmanager
def configured(**parts):
    from vllm.config import CompilationConfig, CompilationMode, VllmConfig, set_current_vllm_config

    parts.setdefault("compilation_config", CompilationConfig(mode=CompilationMode.NONE))
    config = VllmConfig(**parts)
    config.model_config = config.model_config or _any_model()
    with set_current_vllm_config(config):
        yield config


def start(rank, processes, store):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.distributed import init_distributed_environment, initialize_model_parallel
    from vllm.plugins import load_general_plugins

    _do_without_compiled_code()
    load_general_plugins()
    with set_current_vllm_config(
        VllmConfig()
    ):  # Without a model, vLLM also groups ranks by expert.
        init_distributed_environment(processes, rank, f"file://{store}", rank, backend="gloo")
        initialize_model_parallel(processes)


def _do_without_compiled_code():
    """vLLM's wheel has kernels only for GPUs, and it looks for them as it builds a layer."""
    from vllm.model_executor.kernels.linear import MarlinNvFp4LinearKernel
    from vllm.model_executor.layers.fused_moe.oracle import fp8, int8, int_wna16, mxfp4, nvfp4
    from vllm.model_executor.layers.quantization import auto_gptq
    from vllm.platforms import current_platform

    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    torch.library.define("_C::silu_and_mul", "(Tensor(a!) out, Tensor x) -> ()")
    torch.accelerator.empty_cache = lambda: None
    auto_gptq.verify_marlin_supported = lambda **_: None
    MarlinNvFp4LinearKernel.is_supported = classmethod(lambda *_: (True, None))
    marlin = int_wna16.WNA16MoEBackend.MARLIN
    for module, kind, backend in [
        ("auto_gptq", "wna16", marlin),
        ("auto_awq", "wna16", marlin),
        (f"{_COMPRESSED_EXPERTS}_wna16", "wna16", marlin),
        (f"{_COMPRESSED_EXPERTS}_w4a4_nvfp4", "nvfp4", nvfp4.NvFp4MoeBackend.MARLIN),
        (f"{_COMPRESSED_EXPERTS}_w8a8_fp8", "fp8", fp8.Fp8MoeBackend.TRITON),
        (f"{_COMPRESSED_EXPERTS}_w8a8_int8", "int8", int8.Int8MoeBackend.TRITON),
        ("fp8", "fp8", fp8.Fp8MoeBackend.TRITON),
        ("modelopt", "fp8", fp8.Fp8MoeBackend.TRITON),
        ("modelopt", "nvfp4", nvfp4.NvFp4MoeBackend.MARLIN),
        ("mxfp4", "mxfp4", mxfp4.Mxfp4MoeBackend.MARLIN),  # Its padding is the widest.
        ("mxfp4", "deepseek_v4_mxfp4", mxfp4.Mxfp4MoeBackend.MARLIN),
    ]:
        names = vars(importlib.import_module(f"{_METHODS}.{module}"))
        names[f"select_{kind}_moe_backend"] = lambda *_, backend=backend, **__: (backend, None)
