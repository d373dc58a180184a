"""What the docs call the things that the data files name."""

MODES = {"chained_us": "chained", "isolated_us": "isolated"}
SCALE_MODES = {
    "channel": "per channel",
    "g128": "groups of 128",
    "g128_zeros": "128, zero points",
    "g32": "groups of 32",
    "g32_zeros": "32, zero points",
}
CONTENDERS = {
    "16x128x64": "<16,128,64>",
    "8x128x64": "<8,128,64>",
    "split_k": "<16,128,64>, split-K",
    "narrower": "narrower, unsplit",
    "automatic": "automatic",
    "floor": "floor",
}
OPTIONS = {
    "fp16": "float16 activations",
    "zeros": "zero points",
    "fp16_scales": "float16 scales",
    "fp16_scales_zeros": "float16 scales and zero points",
    "act_order": "act-order",
    "invariant": "batch-invariant",
    "block128": "`int8_block128`",
}
OVERHEADS = {
    ("host_time", "torch"): "A call's host time, with PyTorch",
    ("host_time", "cupy"): "A call's host time, with CuPy",
    ("new_batch", "torch"): "The first call with a new number of tokens, with PyTorch",
    ("new_batch", "cupy"): "The first call with a new number of tokens, with CuPy",
    ("compiling", "cold"): "Compiling a kernel, the slowest of eight",
    ("compiling", "warm"): "Loading a kernel from the cache, the slowest of eight",
    ("quantizing", "symmetric"): "Quantizing an 8192 × 28672 weight",
    ("quantizing", "asymmetric"): "Quantizing it with zero points",
}
ROWWISE = {  # the kernel, what its cases vary, and what it is timed beside
    "quantizer_row": ("Quantizing by rows", "widths", "a copy"),
    "quantizer_block128": ("Quantizing in blocks of 128", "widths", "a copy"),
    "normalizer": ("`adaptive_normalize`", "widths", "a copy"),
    "fused_product": ("`int8_matmul` that normalizes, N = K = 256", "M =", "two calls"),
}
_FORMATS = {
    "int4_g32_zeros": "int4, groups of 32, zero points",
    "int4_g16": "int4, groups of 16",
    "int4_g48": "int4, groups of 48",
    "int4_float32": "int4, float32 scales",
    "int4_float32_offsets": "int4, float32 scales and offsets",
    "int4_float_zeros": "int4, fractional zero points",
    "fp8": "FP8",
    "fp8_block": "FP8 in blocks",
    "mxfp4": "MXFP4",
    "nvfp4": "NVFP4",
}
ARCHITECTURES = {
    "qwen2.5-1.5b": "Qwen2.5-1.5B",
    "qwen3-1.7b": "Qwen3-1.7B",
    "gemma3-4b": "Gemma 3 4B",
    "mistral-7b": "Mistral-7B",
    "qwen3-8b": "Qwen3-8B",
    "qwen3-30b-a3b": "Qwen3-30B-A3B",
}
MODEL_CONTENDERS = {
    "w4a16": "mixgemm, int4",
    "w8a16": "mixgemm, int8 per channel",
    "humming_pdl": "Humming, int4",
    "marlin": "Marlin, int4",
    "bf16_merged": "bf16, merged projections",
    "bf16": "bf16, transformers' own",
}
SERVED_MODELS = {
    "llama3-8b": "Llama-3-8B, W4A16",
    "llama3-8b-fp8": "Llama-3-8B, FP8",
    "llama3-8b-nvfp4": "Llama-3-8B, NVFP4",
    "qwen3-moe-8": "8 blocks of Qwen3-30B-A3B, W4A16",
    "gpt-oss-8": "8 blocks of gpt-oss-20b",
}
_SMALL_MODELS = {
    "smollm": "SmolLM2-135M-Instruct, W4A16",
    "gpt-oss": "gpt-oss's MXFP4 experts",
    "fp8-block": "FP8 in blocks",
    "modelopt-fp8": "ModelOpt's static FP8",
    "modelopt-nvfp4": "ModelOpt's NVFP4",
}
SERVING_KERNELS = {"default": "vLLM's default", "marlin": "Marlin", "humming": "Humming"}
PERPLEXITY_FORMATS = {
    "bf16": "bfloat16",
    "w8a16": "W8A16, per channel",
    "w8a8": "W8A8, `int8_row`",
    "w8a8 block128": "W8A8, `int8_block128`",
    "fp8": "FP8, per channel",
    "fp8 / fp8_row": "FP8, per channel, `fp8_row`",
    "fp8_block": "FP8 in blocks",
    "w6a16": "W6A16",
    "Q4_K_M": "GGUF Q4_K_M, 6.2 bits per weight",
    "w5a16": "W5A16",
    "nvfp4": "NVFP4",
    "Q4_0": "GGUF Q4_0",
    "w4a16 g32": "W4A16, groups of 32",
    "w4a16 g64": "W4A16, groups of 64",
    "mxfp4": "MXFP4",
    "w4a16": "W4A16",
    "w4a8": "W4A8, `int8_row`",
    "w4a8 block128": "W4A8, `int8_block128`",
    "w3a16": "W3A16",
    "w2a16": "W2A16",
}
PERPLEXITY_METHODS = {
    "gptq": "Groups of 64 with zero points, calibrated by the recipe",
    "w4a16 g64 / asymmetric": "Groups of 64 with zero points, rounded",
    "w4a16 g64 / clipped": "Groups of 64, `--search-clipping`",
    "w4a16 / clipped": "Groups of 128, `--search-clipping`",
}


def served_label(name: str) -> str:
    format = name.removeprefix("moe-")
    small = _SMALL_MODELS.get(format, format.upper()) + ", experts" * (format != name)
    return SERVED_MODELS.get(name, small)


def format_label(name: str) -> str:
    weights = name.removesuffix("_a8")
    return _FORMATS.get(weights, weights) + ", FP8 activations" * (weights != name)
