"""Every format that the plug-in takes, for linear layers and for experts."""

from vllm_floats import FLOAT_FORMATS, native_mxfp4
from vllm_integers import INTEGER_FORMATS

FORMATS = INTEGER_FORMATS | FLOAT_FORMATS
_ALSO_FOR_EXPERTS = [
    *("gptq-4-g128", "gptq-8-g32", "awq-g128", "w4a16-g128", "w4a16-g32-asymmetric", "w8a8"),
    *("fp8-w8a8-channel", "fp8-w8a8-block", "fp8-native-tensor", "fp8-native-block"),
    *("mxfp4", "nvfp4", "modelopt-nvfp4", "modelopt-nvfp4-a16"),
]
EXPERT_FORMATS = {name: FORMATS[name] for name in _ALSO_FOR_EXPERTS}
EXPERT_FORMATS["mxfp4-native"] = native_mxfp4()
# vLLM has no place for the experts' biases in the others.
WITH_BIASES = ["gptq-4-g128", "w8a8", "fp8-native-block", "mxfp4-native"]
