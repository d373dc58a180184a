"""Tiny random models of many of transformers' architectures, and inputs for them."""

import re

import torch
import transformers

# Each class of the sweep, by kind. docs/models.md lists the same model types.
CLASSES = {
    "text": """
        BloomForCausalLM CohereForCausalLM FalconForCausalLM GemmaForCausalLM Gemma2ForCausalLM
        Gemma3ForCausalLM GlmForCausalLM GPT2LMHeadModel GPTBigCodeForCausalLM GPTNeoXForCausalLM
        GPTJForCausalLM GraniteForCausalLM LlamaForCausalLM MistralForCausalLM MptForCausalLM
        Olmo2ForCausalLM OPTForCausalLM PhiForCausalLM Phi3ForCausalLM Qwen2ForCausalLM
        Qwen3ForCausalLM SmolLM3ForCausalLM StableLmForCausalLM Starcoder2ForCausalLM""",
    "mixture": """
        DeepseekV3ForCausalLM GptOssForCausalLM GraniteMoeForCausalLM Llama4ForCausalLM
        MixtralForCausalLM OlmoeForCausalLM Qwen2MoeForCausalLM Qwen3MoeForCausalLM""",
    "vision-language": """
        CLIPModel Gemma3ForConditionalGeneration LlavaForConditionalGeneration
        Mistral3ForConditionalGeneration PaliGemmaForConditionalGeneration
        Qwen2VLForConditionalGeneration Qwen2_5_VLForConditionalGeneration SiglipModel""",
    "encoder": """
        AlbertModel BertForMaskedLM DebertaV2Model Dinov2Model DistilBertModel ElectraModel
        ModernBertForMaskedLM NomicBertModel RobertaForSequenceClassification
        ViTForImageClassification""",
    "encoder-decoder": """
        BartForConditionalGeneration MarianMTModel MT5ForConditionalGeneration
        T5ForConditionalGeneration WhisperForConditionalGeneration""",
    "state-space": """
        FalconMambaForCausalLM JambaForCausalLM MambaForCausalLM Mamba2ForCausalLM""",
}
CLASSES = {kind: names.split() for kind, names in CLASSES.items()}

IMAGE = 90  # The token that stands for a patch.
_SIZES = {
    64: "hidden_size d_model n_embd dim embedding_size embed_dim pooler_hidden_size "
    "word_embed_proj_dim out_hidden_size projection_dim projection_size moe_intermediate_size "
    "shared_expert_intermediate_size max_position_embeddings max_target_positions",
    128: "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers "
    "decoder_layers depth num_key_value_heads num_experts_per_tok eos_token_id",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads num_experts "
    "decoder_attention_heads num_local_experts mm_tokens_per_image",
    16: "head_dim d_kv",
    96: "vocab_size decoder_vocab_size",
    8: "rotary_dim max_source_positions num_mel_bins",
    28: "image_size",
    14: "patch_size",
    0: "pad_token_id",
    1: "bos_token_id decoder_start_token_id cls_token_id sep_token_id",
    IMAGE: "image_token_index image_token_id",
    IMAGE + 1: "vision_start_token_id",
}
_SIZES = {key: size for size, keys in _SIZES.items() for key in keys.split()}
# Fields that a config derives from the others.
_DERIVED = "layer_types no_rope_layers ffn_hidden_size num_kv_heads out_features out_indices "
_DERIVED += "stage_names layers_block_type mlp_layer_types suppress_tokens begin_suppress_tokens"
_MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
_CHANGES = {
    "deepseek_v3": {
        **dict.fromkeys(["q_lora_rank", "kv_lora_rank", "qk_head_dim"], 32),
        **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 16),
        **dict.fromkeys(["first_k_dense_replace", "n_group", "topk_group"], 1),
        **dict.fromkeys(["n_routed_experts", "num_key_value_heads"], 4),
    },
    "dinov2": {"use_swiglu_ffn": True, "mlp_ratio": 3},
    "falcon_mamba": {"time_step_rank": 32},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "llama4_text": {"intermediate_size_mlp": 128, "moe_layers": [0, 1]},
    "mamba": {"time_step_rank": 32},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 16, "chunk_size": 8},
    "pixtral": {"image_size": 56},
    "qwen2_5_vl_text": _MROPE,
    "qwen2_vl_text": _MROPE,
}


def _shrunk(fields):
    small = {
        key: _shrunk(value) if key.endswith("_config") and value else _SIZES.get(key, value)
        for key, value in fields.items()
        if key not in _DERIVED.split()
    }
    return small | _CHANGES.get(fields.get("model_type"), {})


def tiny(name, **changes):
    kind = getattr(transformers, name)
    model = kind(kind.config_class.from_dict(_shrunk(kind.config_class().to_dict()) | changes))
    for key, parameter in model.named_parameters():
        # Many start at zero or close to it, which would hide a mistake.
        if key.endswith("bias") or (parameter.ndim > 1 and "embed_positions" not in key):
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def stacks_of(model):
    """The float stacks of experts."""
    parameters = model.named_parameters()
    return [p for key, p in parameters if p.ndim == 3 and re.search("experts|put_linear", key)]


def as_matrices(stack, model_type):
    """A view [E, N, K] of a stack."""
    return stack.mT if model_type in ("gpt_oss", "llama4_text") else stack


def _inputs(config):
    generator = torch.Generator().manual_seed(1)
    tokens, kind = torch.arange(3, 11)[None], config.model_type
    pixels = {"pixel_values": torch.randn(1, 3, 28, 28, generator=generator)}
    if kind in ("vit", "dinov2"):
        return pixels
    if kind in ("clip", "siglip"):
        return pixels | {"input_ids": tokens}
    if kind == "whisper":
        sound = torch.randn(1, 8, 16, generator=generator)
        return {"input_features": sound, "decoder_input_ids": tokens}
    if getattr(config, "is_encoder_decoder", False):
        return {"input_ids": tokens, "decoder_input_ids": tokens}
    if not hasattr(config, "vision_config"):
        return {"input_ids": tokens}
    tokens[0, 2 : 3 if kind.startswith("qwen2") else 6] = IMAGE
    if kind.startswith("qwen2"):
        pixels = {"pixel_values": torch.randn(4, 3 * 2 * 14 * 14, generator=generator)}
        pixels["image_grid_thw"] = torch.tensor([[1, 2, 2]])
        pixels["mm_token_type_ids"] = (tokens == IMAGE).int()
    if kind == "mistral3":
        pixels["pixel_values"] = torch.randn(1, 3, 56, 56, generator=generator)
        pixels["image_sizes"] = torch.tensor([[56, 56]])
    return pixels | {"input_ids": tokens}


@torch.no_grad()
def output_of(model):
    output = model(**_inputs(model.config))
    if "text_embeds" in output:
        return torch.cat([output.text_embeds, output.image_embeds])
    return output[0]
