"""Tiny GGUF models of each architecture, with random weights that are the same on every run."""

import gguf
import numpy as np

WIDTH, HIDDEN, HEADS, KV_HEADS, EXPERTS = 64, 96, 4, 2, 4
TOKENS = list(range(3, 27))
VOCABULARY = ["<unk>", "<s>", "</s>", "<|im_end|>", "▁", *"abcdefghijklmnopqrstuvwxyz", "▁a"]

_FREQUENCIES = 10000.0 ** -(np.arange(8) / 8)
_KEPT = np.clip((8192 * _FREQUENCIES / (2 * np.pi) - 1) / 3, 0, 1)
_WIDE_HEADS = {"attention.key_length": 32, "attention.value_length": 32}
_MIXTURE = {"expert_count": EXPERTS, "expert_used_count": 2}
_NARROW_EXPERTS = _MIXTURE | {"expert_feed_forward_length": 32}
_GEMMA = _WIDE_HEADS | {"attention.sliding_window": 8}
_LAYER_NORM = {"attention.layer_norm_epsilon": 1e-5, "attention.layer_norm_rms_epsilon": None}
_YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
_ORIGINAL = {"rope.scaling.original_context_length": 4096}

# Each model's architecture, further settings, and further tensors.
MODELS = {
    "llama": ("llama", {}, {}),
    "llama3": ("llama", {}, {"rope_freqs.weight": 1 / ((1 - _KEPT) / 8 + _KEPT)}),
    "llama_divided": ("llama", {}, {"rope_freqs.weight": np.arange(1, 9)}),
    "mixtral": ("llama", _MIXTURE, {}),
    "qwen2": ("qwen2", _YARN | _ORIGINAL, {}),
    "qwen3": ("qwen3", _WIDE_HEADS | {"rope.freq_base": 1e6}, {}),
    "qwen2moe": ("qwen2moe", _NARROW_EXPERTS | {"expert_shared_feed_forward_length": 64}, {}),
    "qwen3moe": ("qwen3moe", _NARROW_EXPERTS | _WIDE_HEADS, {}),
    "gemma2": (
        "gemma2",
        _GEMMA | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 3.0},
        {},
    ),
    "gemma3": (
        "gemma3",
        _GEMMA | {"rope.freq_base": 1e6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
        {},
    ),
    "phi3": (
        "phi3",
        _ORIGINAL | {"rope.dimension_count": 12, "rope.scaling.attn_factor": 1.2},
        {"rope_factors_long.weight": np.arange(2, 8), "rope_factors_short.weight": np.arange(1, 7)},
    ),
    "starcoder2": ("starcoder2", _LAYER_NORM | {"rope.freq_base": 1e5}, {}),
    "gpt2": ("gpt2", _LAYER_NORM | {"attention.head_count_kv": None, "context_length": 64}, {}),
}


def _block_shapes(architecture, settings):
    head = settings.get("attention.key_length", WIDTH // HEADS)
    q, kv = HEADS * head, settings.get("attention.head_count_kv", HEADS) * head
    shapes = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_output": (WIDTH, q)}
    if architecture in ("phi3", "gpt2"):
        shapes["attn_qkv"] = q + 2 * kv, WIDTH
    else:
        shapes |= {"attn_q": (q, WIDTH), "attn_k": (kv, WIDTH), "attn_v": (kv, WIDTH)}
    if architecture.startswith(("qwen3", "gemma3")):
        shapes |= {"attn_q_norm": (head,), "attn_k_norm": (head,)}
    if architecture.startswith("gemma"):
        shapes |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}

    def add_feed_forward(suffix, hidden, *stack):
        shapes[f"ffn_up{suffix}"] = *stack, hidden * (2 if architecture == "phi3" else 1), WIDTH
        shapes[f"ffn_down{suffix}"] = *stack, WIDTH, hidden
        if architecture not in ("phi3", "gpt2", "starcoder2"):
            shapes[f"ffn_gate{suffix}"] = *stack, hidden, WIDTH

    if "expert_count" in settings:
        shapes["ffn_gate_inp"] = EXPERTS, WIDTH
        add_feed_forward("_exps", settings.get("expert_feed_forward_length", HIDDEN), EXPERTS)
    else:
        add_feed_forward("", HIDDEN)
    if shared := settings.get("expert_shared_feed_forward_length"):
        shapes["ffn_gate_inp_shexp"] = (WIDTH,)
        add_feed_forward("_shexp", shared)
    return shapes


def _tensors(architecture, settings):
    shapes = {"token_embd": (len(VOCABULARY), WIDTH), "output_norm": (WIDTH,)}
    if not architecture.startswith("gemma"):
        shapes["output"] = shapes["token_embd"]
    if architecture == "gpt2":
        shapes["position_embd"] = settings["context_length"], WIDTH
    for block in range(settings["block_count"]):
        shapes |= {f"blk.{block}.{k}": v for k, v in _block_shapes(architecture, settings).items()}
    random = np.random.RandomState(0)  # Unlike a Generator's, its values are frozen.
    for name, shape in shapes.items():
        yield f"{name}.weight", random.normal(name.endswith("norm"), 0.1, shape)
        has_biases = architecture in ("gpt2", "starcoder2") and name != "output"
        if (has_biases and "embd" not in name) or (
            architecture.startswith("qwen2") and name.endswith(("_q", "_k", "_v"))
        ):
            yield f"{name}.bias", random.normal(0, 0.1, shape[0])


def write(path, model, *, kind="Q5_0", expanded=False, settings=None, tensors=None, **options):
    """If `expanded`, the quantized values are stored as float32."""
    architecture, own_settings, own_tensors = MODELS[model]
    common = {"context_length": 16384, "embedding_length": WIDTH, "feed_forward_length": HIDDEN}
    common |= {"block_count": 6 if architecture == "gemma3" else 2}  # Each sixth block is global.
    common |= {"attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}
    common |= {"attention.layer_norm_rms_epsilon": 1e-5} | own_settings | (settings or {})
    settings = {key: value for key, value in common.items() if value is not None}

    writer = gguf.GGUFWriter(path, architecture, **options)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in settings.items():
        adders.get(type(value), writer.add_array)(f"{architecture}.{key}", value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(VOCABULARY)
    writer.add_token_scores([0.0] * len(VOCABULARY))
    writer.add_token_types([2, 3, 3, 3] + [1] * (len(VOCABULARY) - 4))
    writer.add_unk_token_id(0), writer.add_bos_token_id(1), writer.add_eos_token_id(2)
    kind = gguf.GGMLQuantizationType[kind]
    for name, values in (
        dict(_tensors(architecture, settings)) | own_tensors | (tensors or {})
    ).items():
        values = values.astype(np.float32)
        if values.ndim == 1 or "inp" in name or "position" in name:
            writer.add_tensor(name, values)
        elif expanded:
            writer.add_tensor(name, gguf.dequantize(gguf.quantize(values, kind), kind))
        else:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path
