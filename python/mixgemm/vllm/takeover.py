"""Takes each layer over from vLLM once its weight has loaded, and reports the outcome."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from mixgemm.torch_ops.inference_op import drop_autograd
from mixgemm.version import __version__
from mixgemm.vllm import internals
from mixgemm.vllm.experts import MixgemmMoEMethod
from mixgemm.vllm.formats import Unsupported, format_of
from mixgemm.vllm.gate_fusion import fuse_gates
from mixgemm.vllm.linear import MixgemmLinearMethod
from mixgemm.vllm.method import PackedMethod
from mixgemm.vllm.norm_fusion import replace_norms

_logger = logging.getLogger("vllm.mixgemm")


@cache
def install(is_requested: bool) -> None:
    if internals.is_cpu():
        internals.add_placeholder_kernel()
    internals.add_hooks(partial(_watch, is_requested), _report)


def _watch(is_requested: bool, layer: Any, method: Any) -> None:
    """Arranges for `_take_over` to run in place of the method's repacking."""
    try:
        if obstacle := internals.engine_obstacle():
            raise Unsupported(obstacle)
        internals.add_compiler_passes(fuse_gates, replace_norms, drop_autograd)
        if isinstance(method, internals.experts_method_base()):
            internals.keep_loading_through(layer, method)
        repack = method.process_weights_after_loading
        method.process_weights_after_loading = partial(_take_over, is_requested, method, repack)
    except Exception as error:
        _leave(layer, error)


def _take_over(is_requested: bool, method: Any, repack: Callable[[Any], None], layer: Any) -> None:
    """Our method changes the layer only once nothing can fail, so vLLM's can always carry on."""
    try:
        if layer.quant_method is not method:
            raise Unsupported(f"{type(layer.quant_method).__name__} is not supported")
        format = format_of(layer, is_requested)
        is_linear = isinstance(method, internals.linear_method_base())
        ours = (MixgemmLinearMethod if is_linear else MixgemmMoEMethod)(format, layer)
        ours.process_weights_after_loading(layer)
    except Exception as error:
        _leave(layer, error)
    else:
        layer.quant_method = ours
        return
    repack(layer)


def _leave(layer: Any, error: Exception) -> None:
    cause = str(error).partition("\n")[0]
    if not isinstance(error, Unsupported):
        cause = f"{type(error).__name__}: {cause}"
        _warn_once(type(error), f"mixgemm could not take a layer, which stays with vLLM: {cause}")
    layer.mixgemm_obstacle = cause


_warned: set[type] = set()


def _warn_once(kind: type, message: str) -> None:
    if kind not in _warned:
        _warned.add(kind)
        _logger.warning("%s", message, exc_info=_logger.isEnabledFor(logging.DEBUG))


def _report(model: Any) -> None:
    try:
        layers = list(internals.quantized_layers(model))
        if layers and internals.is_first_rank():
            _logger.info("%s", _summary(layers))
    except Exception as error:
        _logger.warning("mixgemm cannot count the layers of this vLLM: %r", error)


def _summary(layers: list[Any]) -> str:
    left = Counter(
        getattr(layer, "mixgemm_obstacle", f"{type(layer).__name__} is not supported")
        for layer in layers
        if not isinstance(layer.quant_method, PackedMethod)
    )
    taken = f"mixgemm {__version__} runs {len(layers) - left.total()} of {len(layers)}"
    reasons = (f"; vLLM keeps {count}: {reason}" for reason, count in left.most_common())
    return f"{taken} quantized layers{''.join(reasons)}"
