"""A GGUF model's config: transformers' reading of the file, and the settings that it leaves out.

transformers skips keys that change the results, such as the scaling of rotary embeddings (RoPE).
Here each key of the architecture is applied, known to be harmless, or refused.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import transformers

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.gguf_models import first_part
from mixgemm.checkpoints.messages import file_error
from mixgemm.torch.gguf.architectures import Architecture

ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")

# Each key, less the architecture's name, and the names that configs have for it.
_FIELDS = {
    "context_length": ("max_position_embeddings", "n_positions"),
    "feed_forward_length": ("intermediate_size", "n_inner"),
    "attention.key_length": ("head_dim",),
    "attention.sliding_window": ("sliding_window",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "expert_count": ("num_experts", "num_local_experts"),
    "expert_used_count": ("num_experts_per_tok",),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
}
_REQUIRED = ("block_count", "context_length", "embedding_length", "attention.head_count")
# transformers reads these, the tensors' shapes repeat them, or they only describe the training.
_KNOWN = (
    *_REQUIRED,
    "vocab_size",
    "attention.head_count_kv",
    "attention.value_length",
    "attention.layer_norm_rms_epsilon",
    "attention.layer_norm_epsilon",
    "rope.scaling.finetuned",
)
# The depths of Gemma's 27B models, which alone scale queries by another width than the head's.
_WIDE_GEMMAS = {"gemma2": 46, "gemma3_text": 62}


def read_config(
    checkpoint: Checkpoint, metadata: Mapping[str, Any], architecture: Architecture
) -> dict[str, Any]:
    file, prefix = first_part(checkpoint.files[0]), f"{metadata['general.architecture']}."
    keys = {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}
    for key in (key for key in keys if isinstance(keys[key], list)):
        raise file_error(file, f"{prefix}{key} differs between layers, which is not supported")
    for key in (key for key in _REQUIRED if type(keys.get(key)) is not int or keys[key] < 1):
        raise file_error(file, f"a model needs a positive integer as {prefix}{key}")
    config: dict[str, Any]
    config, _ = transformers.PreTrainedConfig.get_config_dict(file.parent, gguf_file=file.name)
    config["model_type"] = architecture.model_type
    defaults = transformers.AutoConfig.for_model(architecture.model_type)
    if "head_dim" in vars(defaults):  # Some configs' own default is a fixed number.
        config.setdefault("head_dim", keys["embedding_length"] // keys["attention.head_count"])
    for key, names in _FIELDS.items():
        fields = [name for name in names if name in vars(defaults) or name == "head_dim"]
        if fields and key in keys:
            config |= dict.fromkeys(fields, keys.pop(key) or None)
    config |= _implied(checkpoint, config, defaults)
    if architecture.model_type != "gpt2":
        config |= _rope(checkpoint, keys, config)
    for key in (key for key in keys if key not in _KNOWN):
        if keys[key] != 0 or keys[key] is False:
            raise file_error(
                file,
                f"the setting {prefix}{key} is unknown to mixgemm, and could change the results; "
                "name the original model with config=",
            )
    return config


def _implied(checkpoint: Checkpoint, config: Mapping[str, Any], defaults: Any) -> dict[str, Any]:
    """What llama.cpp takes from the tensors of all the parts, or from the architecture."""
    shapes = {name: tensor.shape for name, tensor in checkpoint.tensors.stored.items()}
    shapes |= {f"{name}.weight": layer.shape for name, layer in checkpoint.layers.items()}
    implied: dict[str, Any] = {"tie_word_embeddings": "output.weight" not in shapes}
    if embedding := shapes.get("token_embd.weight"):
        implied["vocab_size"] = embedding[0]
    for field, bias in (("attention_bias", "attn_q"), ("mlp_bias", "ffn_up")):
        if field in vars(defaults):
            implied[field] = f"blk.0.{bias}.bias" in shapes
    implied["pad_token_id"] = config.get("pad_token_id")  # A default may exceed the vocabulary.
    if "num_attention_heads" in config and "num_key_value_heads" not in config:
        implied["num_key_value_heads"] = config["num_attention_heads"]
    if depth := _WIDE_GEMMAS.get(config["model_type"]):
        width = config["hidden_size"] // config["num_attention_heads"]
        is_wide = config["num_hidden_layers"] == depth
        implied["query_pre_attn_scalar"] = width if is_wide else config["head_dim"]
    return implied


def _rope(checkpoint: Checkpoint, keys: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Takes the keys that it uses out of `keys`."""
    config.pop("rope_theta", None)
    rope = {"rope_type": "default", "rope_theta": keys.pop("rope.freq_base", 10000.0)}
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if config["model_type"] == "phi3":
        rope["partial_rotary_factor"] = keys.pop("rope.dimension_count", width) / width
    elif keys.get("rope.dimension_count") == width:
        del keys["rope.dimension_count"]

    length = config["max_position_embeddings"]
    original = keys.pop("rope.scaling.original_context_length", length)
    fixed, long, short = map(checkpoint.tensors.get, ROPE_TENSORS)
    if fixed is not None:
        rope |= _divided(fixed, rope["rope_theta"], length)
    elif long is not None and short is not None:
        rope |= _longrope(short, long, keys.pop("rope.scaling.attn_factor", 1.0), length / original)
    elif (kind := keys.get("rope.scaling.type", "linear")) in ("none", "linear", "yarn"):
        keys.pop("rope.scaling.type", None)
        factor = keys.pop("rope.scaling.factor", None) or keys.pop("rope.scale_linear", None)
        if factor and kind != "none":
            rope |= {"rope_type": kind, "factor": factor}
    if rope["rope_type"] in ("yarn", "longrope"):
        rope["original_max_position_embeddings"] = original

    if config["model_type"] == "gemma3_text":
        local = {"rope_type": "default", "rope_theta": keys.pop("rope.freq_base_swa", 10000.0)}
        return {"rope_parameters": {"full_attention": rope, "sliding_attention": local}}
    if config["model_type"] == "phi3":  # Its config overrides the parameters with this field.
        return {"rope_parameters": rope, "original_max_position_embeddings": original}
    return {"rope_parameters": rope}


def _divided(divisors: HostArray, base: float, length: int) -> dict[str, Any]:
    """Llama 3's files hold each frequency's divisor, in place of the settings that gave them."""
    factor, original, low, high = float(divisors.max()), 8192, 1.0, 4.0
    turns = original / (2 * np.pi) * base ** -(np.arange(len(divisors)) / len(divisors))
    kept = np.clip((turns - low) / (high - low), 0, 1)
    if length <= original or not np.allclose(divisors * ((1 - kept) / factor + kept), 1, 1e-4):
        return _longrope(divisors, divisors, 1.0, 1.0)
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": original,
    }


def _longrope(short: HostArray, long: HostArray, gain: float, factor: float) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "short_factor": short.tolist(),
        "long_factor": long.tolist(),
        "attention_factor": gain,
        "factor": factor,
    }
