"""All that the plug-in imports from vLLM, and every private name that it relies on.

Imports are inside the functions, so that a process pays only for those that it calls.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

# The modules that ask `resolve_quant_method` how to run a linear layer and a layer of experts.
_LAYER_MODULES = (
    "vllm.model_executor.layers.linear",
    "vllm.model_executor.layers.fused_moe.routed_experts",
)
_LOADER_MODULE = "vllm.model_executor.model_loader.base_loader"
_WEIGHT_CACHE_DAEMON = "vllm.model_executor.model_loader.weight_cache.daemon"
# These formats hold weights that vLLM has already repacked for its own kernels.
_REPACKED_FORMATS = (
    "ipc_cache",
    "modelexpress",
    "runai_streamer_sharded",
    "sharded_state",
    "tensorizer",
)


def add_variable(name: str, value_in_key: Callable[[], str]) -> None:
    """vLLM copies its variables to Ray's workers, and hashes them into the compile cache's key."""
    from vllm import envs

    envs.environment_variables[name] = value_in_key
    if envs.compile_factors().get(name) != value_in_key():
        raise LookupError("the compile cache's key does not cover vllm.envs.environment_variables")


def cuda_generation() -> int | None:
    """The GPU's major compute capability, which vLLM reads without initializing CUDA."""
    from vllm.platforms import current_platform

    return current_platform.get_device_capability().major if current_platform.is_cuda() else None


def is_cpu() -> bool:
    from vllm.platforms import current_platform

    return bool(current_platform.is_cpu())


def is_batch_invariant() -> bool:
    from vllm import envs

    return bool(envs.VLLM_BATCH_INVARIANT)


def is_first_rank() -> bool:
    """The ranks of a tensor-parallel group all hold the same layers."""
    from vllm.distributed import get_tensor_model_parallel_rank

    return bool(get_tensor_model_parallel_rank() == 0)


def linear_method_base() -> Any:
    from vllm.model_executor.layers.linear import LinearMethodBase

    return LinearMethodBase


def add_hooks(on_layer: Callable[[Any, Any], None], on_model: Callable[[Any], None]) -> None:
    """`on_layer` gets each layer with its method as it is built, and `on_model` each loaded model.

    If a hook is missing, this raises before it changes anything.
    """
    layer_modules = [importlib.import_module(name) for name in _LAYER_MODULES]
    resolvers = [module.resolve_quant_method for module in layer_modules]
    loader = importlib.import_module(_LOADER_MODULE)
    finish_model = loader.process_weights_after_loading

    def hooked(resolve: Callable[..., Any]) -> Callable[..., Any]:
        def resolve_quant_method(quant_config: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
            method = resolve(quant_config, layer, *args, **kwargs)
            if _is_quantized(method):
                on_layer(layer, method)
            return method

        return resolve_quant_method

    def process_weights_after_loading(model: Any, *args: Any, **kwargs: Any) -> Any:
        result = finish_model(model, *args, **kwargs)
        on_model(model)
        return result

    for module, resolve in zip(layer_modules, resolvers, strict=True):
        vars(module).update(resolve_quant_method=hooked(resolve))
    vars(loader).update(process_weights_after_loading=process_weights_after_loading)


def add_compiler_pass(rewrite: Callable[[Any], None]) -> None:
    """Runs `rewrite` after vLLM's own passes on the model being built, unless the user has one."""
    from vllm.compilation.passes.inductor_pass import CallableInductorPass
    from vllm.config import get_current_vllm_config
    from vllm.platforms import current_platform

    options = get_current_vllm_config().compilation_config.inductor_compile_config
    if current_platform.pass_key not in options:
        source = CallableInductorPass.hash_source(
            inspect.getsource(sys.modules[rewrite.__module__])
        )
        options[current_platform.pass_key] = CallableInductorPass(rewrite, source)


def add_last_kernel(kernel: type) -> None:
    """Puts a kernel behind vLLM's own, for each kind of linear layer."""
    from vllm.model_executor.kernels.linear import register_linear_kernel
    from vllm.platforms import current_platform

    for kind in ("mp", "int8"):
        register_linear_kernel(kernel, current_platform._enum, kind)


def engine_obstacle() -> str | None:
    """Why the engine whose model is being built must keep vLLM's kernels, if it must."""
    from vllm import envs
    from vllm.config import get_current_vllm_config

    config = get_current_vllm_config()
    kernels, offload = config.kernel_config, config.offload_config
    if kernels.linear_backend != "auto" or kernels.linear_backend_per_quant:
        return "--linear-backend chooses the kernels"
    if getattr(envs, "VLLM_MARLIN_INPUT_DTYPE", None):
        return "VLLM_MARLIN_INPUT_DTYPE chooses the kernels"
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        return "weights are offloaded"
    if config.load_config.load_format in _REPACKED_FORMATS or _is_weight_cache_daemon():
        return "weights are shared or stored in the layout of vLLM's kernels"
    if config.weight_transfer_config or getattr(envs, "VLLM_RELOAD_MODE", None) == "direct":
        return "weights will be updated in place"
    if config.model_config is not None and _has_own_kernels(config.model_config):
        return "the model reads its weights with kernels of its own"
    return None


def quantized_layers(model: Any) -> Iterator[Any]:
    """The linear layers, layers of experts, embeddings and heads whose weights are quantized."""
    from vllm.model_executor.layers.fused_moe import RoutedExperts
    from vllm.model_executor.layers.linear import LinearBase
    from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

    for layer in model.modules():
        has_matrix = isinstance(layer, (LinearBase, RoutedExperts, VocabParallelEmbedding))
        if has_matrix and _is_quantized(layer.quant_method):
            yield layer


def _is_quantized(method: Any) -> bool:
    names = (base.__name__ for base in type(method).__mro__)
    return method is not None and not any(name.startswith("Unquantized") for name in names)


def _is_weight_cache_daemon() -> bool:
    """The daemon loads weights for other processes to map."""
    main = getattr(sys.modules["__main__"].__spec__, "name", None)
    return main == _WEIGHT_CACHE_DAEMON or _WEIGHT_CACHE_DAEMON in sys.modules


def _has_own_kernels(model_config: Any) -> bool:
    """Models under `vllm.models`, unlike the rest, reach past a layer's method to its tensors."""
    from vllm.model_executor.model_loader.utils import get_model_cls

    return bool(get_model_cls(model_config).__module__.startswith("vllm.models."))
