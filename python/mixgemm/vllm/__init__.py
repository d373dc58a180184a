"""The vLLM plug-in; docs/vllm.md describes it.

vLLM builds each layer and loads its part of the checkpoint as usual. Where it would then repack
the weight for its own kernels, the plug-in packs it for ours, or else lets vLLM carry on.

Every vLLM process imports this module, so it leaves all other imports until they are needed.
"""

import logging
import os

__all__ = ["register"]

_SWITCH = "MIXGEMM_VLLM"
_SETTINGS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_HOPPER = 9

# vLLM prints only the loggers below its own.
_logger = logging.getLogger("vllm.mixgemm")


def register() -> None:
    """The `vllm.general_plugins` entry point. It may be called again, and never raises."""
    try:
        from mixgemm.vllm import compile_key, internals

        internals.add_variable(_SWITCH, compile_key.current)
        setting = _setting()
        if setting or (setting is None and internals.cuda_generation() == _HOPPER):
            from mixgemm.vllm import takeover

            takeover.install(is_requested=bool(setting))
    except Exception as error:
        _logger.warning("mixgemm is off, because it cannot hook into this vLLM: %r", error)


def _setting() -> bool | None:
    setting = os.environ.get(_SWITCH, "").strip().lower()
    if setting and setting not in _SETTINGS:
        _logger.warning("%s=%r is ignored: use 1 or 0", _SWITCH, setting)
    return _SETTINGS.get(setting)
