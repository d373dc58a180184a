"""All that the plug-in imports from vLLM, and every private name that it relies on.

Imports are inside the functions, so that a process pays only for those that it calls.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from types import MethodType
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
# These differ from vLLM's plain layer of experts only in how they load.
_EXPERT_LAYERS = ("RoutedExperts", "GptOssRoutedExperts")
# ModelOpt's additions to a format that do not change what a layer computes.
_MODELOPT_EXTRAS = ("FormatScheme", "_DropInputScale", "_Fp8PbWoPartialBlock")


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


def rounds_inputs_to_fp8() -> bool:
    """On a GPU without FP8, vLLM ignores a checkpoint's input scales."""
    from vllm.platforms import current_platform

    return bool(not current_platform.is_cuda() or current_platform.supports_fp8())


def static_fp8_quantizer() -> Any:
    """vLLM's own, which takes a matrix and its scale, and gives the codes and the scale."""
    from vllm.model_executor.layers.quantization.input_quant_fp8 import QuantFP8
    from vllm.model_executor.layers.quantization.utils.quant_utils import GroupShape

    return QuantFP8(static=True, group_shape=GroupShape.PER_TENSOR)


def modelopt_schemes(method: Any) -> tuple[str, ...]:
    """The names of a linear layer's schemes: its weight's, its input's, and any unknown extra."""
    parts = (part for part in (method.wkey, method.akey, method.fmt) if part is not None)
    return tuple(name for part in parts if (name := type(part).__name__) not in _MODELOPT_EXTRAS)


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


def experts_method_base() -> Any:
    from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase

    return FusedMoEMethodBase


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


def keep_loading_through(layer: Any, method: Any) -> None:
    """The loader of experts goes by the layer's method, so it must see vLLM's own on a reload too.

    Call this before the layer's weights are created, since each keeps a reference to the loader.
    """
    load = type(layer).weight_loader

    @wraps(load)
    def weight_loader(self: Any, *args: Any, **kwargs: Any) -> Any:
        current, self.quant_method = self.quant_method, method
        try:
            return load(self, *args, **kwargs)
        finally:
            self.quant_method = current

    layer.weight_loader = MethodType(weight_loader, layer)


def add_compiler_passes(*rewrites: Callable[[Any], None]) -> None:
    """Runs them after vLLM's own passes on the model being built, unless the user has a pass."""
    from vllm.compilation.passes.inductor_pass import CallableInductorPass
    from vllm.config import get_current_vllm_config
    from vllm.platforms import current_platform

    options = get_current_vllm_config().compilation_config.inductor_compile_config
    if current_platform.pass_key not in options:
        sources = (inspect.getsource(sys.modules[rewrite.__module__]) for rewrite in rewrites)
        key = CallableInductorPass.hash_source(*sources)
        options[current_platform.pass_key] = CallableInductorPass(partial(_apply, rewrites), key)


def _apply(rewrites: Iterable[Callable[[Any], None]], graph: Any) -> None:
    for rewrite in rewrites:
        rewrite(graph)


def residual_norms(graph: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each plain RMSNorm of a sum, with its x, residual, gains and epsilon."""
    for node in graph.nodes:
        if str(node.target) == "vllm_ir.fused_add_rms_norm.default" and not node.kwargs:
            operands, options = node.args[:4], node.args[4:]
            if None not in operands and all(option is None for option in options):
                yield node, operands


class MixgemmPlaceholderKernel:
    """Lets vLLM build a layer on the CPU, where it has no kernel of its own for most formats."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def is_supported(*args: Any) -> tuple[bool, None]:
        return True, None

    can_implement = is_supported

    @staticmethod
    def _supports_quant_scheme(*keys: Any) -> bool:
        return True

    @staticmethod
    def executed_activation_key(key: Any) -> Any:
        return key

    @staticmethod
    def input_quant_key() -> None:
        return None

    @staticmethod
    def process_weights_after_loading(layer: Any) -> None:
        raise ValueError(f"neither vLLM nor mixgemm can run this layer: {layer.mixgemm_obstacle}")


def add_placeholder_kernel() -> None:
    """Puts it behind vLLM's own, for each kind of linear layer."""
    from vllm.model_executor.kernels import linear
    from vllm.platforms import current_platform

    for kind in ("", "INT8_", "FP8_", "FP8_BLOCK_", "WFP8A16_", "MXFP4_", "NVFP4_"):
        by_platform = getattr(linear, f"_POSSIBLE_{kind}KERNELS")
        by_platform.setdefault(current_platform._enum, []).append(MixgemmPlaceholderKernel)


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


def experts_obstacle(layer: Any) -> str | None:
    """Why a layer of experts needs more from its method than ours does, if it does."""
    config = layer.moe_config
    ranks = config.moe_parallel_config
    if config.moe_backend != "auto":
        return "--moe-backend chooses the kernels"
    if config.is_lora_enabled:
        return "experts with LoRA are not supported"
    if ranks.enable_eplb or max(ranks.dp_size, ranks.pcp_size, ranks.sp_size) > 1:
        return "experts that move, or exchange tokens between ranks, are not supported"
    if (layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta) != (None, None, None):
        return "experts with a clamped or scaled gate are not supported"
    if layer.apply_router_weight_on_input:
        return "experts that weight their input are not supported"
    if type(layer).__name__ not in _EXPERT_LAYERS:
        return f"{type(layer).__name__} is not supported"
    return None


def has_padded_experts(layer: Any) -> bool:
    config = layer.moe_config
    sizes = config.hidden_dim, config.intermediate_size_per_partition
    return sizes != (config.hidden_dim_unpadded, config.intermediate_size_per_partition_unpadded)


def is_read_by_attention(layer: Any) -> bool:
    """Latent attention recovers this layer's weight by passing it an identity matrix."""
    return bool(layer.prefix.endswith("kv_b_proj"))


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
