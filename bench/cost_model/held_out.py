"""Layers that test the cost model on shapes it was not fitted to. Never tune on them."""

from bench.harness.layers import Shape

HELD_OUT = {
    "smollm2-135m.gate_up": Shape(3072, 576),
    "qwen2.5-0.5b.qkv": Shape(1152, 896),
    "qwen2.5-0.5b.down": Shape(896, 4864),
    "qwen2.5-3b.k": Shape(256, 2048),
    "qwen2.5-7b.qkv": Shape(4608, 3584),
    "qwen2.5-7b.down": Shape(3584, 18944),
    "qwen2.5-72b.down/tp4": Shape(8192, 7392),
    "qwen3-4b.gate_up": Shape(19456, 2560),
    "qwen3-30b-a3b.expert_down": Shape(2048, 768),
    "llama3.2-1b.down": Shape(2048, 8192),
    "llama3.2-3b.qkv": Shape(5120, 3072),
    "llama2-7b.gate_up/tp2": Shape(11008, 4096),
    "llama2-7b.lm_head/tp8": Shape(4000, 4096),
    "llama2-13b.o": Shape(5120, 5120),
    "llama3-70b.qkv/tp8": Shape(1280, 8192),
    "llama3-70b.o/tp8": Shape(8192, 1024),
    "gemma2-2b.down": Shape(2304, 9216),
    "phi3-mini.qkv": Shape(9216, 3072),
    "deepseek-v3.router": Shape(256, 7168),
    "deepseek-v3.kv_a": Shape(576, 7168),
}
