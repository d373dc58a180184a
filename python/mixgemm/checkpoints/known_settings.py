"""Every setting that the readers know. Any other is refused, since it could change the arithmetic.

The tables list what a reader acts on, and what is harmless: it steered the calibration, picks a
kernel, or repeats what the tensors show.
"""

from mixgemm.checkpoints.config import Settings

# Known settings that change the arithmetic in ways that mixgemm does not follow.
_UNSUPPORTED = {
    **dict.fromkeys(
        ("rotation", "rotation_config", "rotation_configs", "hadamard_config"),
        "the layers' inputs would have to be rotated",
    ),
    "adapter": "a low-rank correction would have to be added to each layer",
    "activation": "the activations would have to be quantized as GPTQModel does it",
    "pre_quant_scale": "the layers' inputs would have to be scaled",
    "moe_sparsity_config": "experts were pruned or replaced",
    "is_marlin_format": "the tensors are in the marlin layout",
}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROVENANCE = _names("""
    quant_method meta provider producer quantizer version transformers_version autoround_version
    model_name_or_path model_file_base_name name description comment _comment notes remarks
""")
_CALIBRATION = _names("""
    dataset tokenizer batch_size nsamples seqlen model_seqlen pad_token_id cache_block_outputs
    module_name_preceding_first_block damp_percent damp_auto_increment percdamp true_sequential
    static_groups act_group_aware hyb_act mse v2 v2_alpha v2_memory_device gptaq gptaq_alpha
    gptaq_memory_device foem hessian fallback failsafe mock_quantization parallel_packing pack_impl
    device offload_to_disk offload_to_disk_path amp iters lr minmax_lr n_samples train_bs
    gradient_accumulate_steps enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input
    use_quant_input low_gpu_mem_usage scale_dtype duo_scaling apply_clip
    low_cpu_mem_usage enable_torch_compile enable_alg_ext enable_full_range not_use_best_mse
""")
_KERNEL_CHOICE = _names("""
    backend use_cuda_fp16 use_exllama disable_exllama disable_exllamav2 exllama_config use_marlin
    use_triton max_input_length do_fuse fuse_max_seq_len modules_to_fuse runtime_format
""")
_CHOICE_OF_LAYERS = _names("""
    lm_head block_name_to_quantize modules_in_block_to_quantize inside_layer_modules
    modules_to_not_convert quant_block_list to_quant_block_names supported_types ignore
""")
# AutoRound writes these into GPTQ and AWQ configs too. `_check_integer_weights` reads them.
_NUMBER_TYPES = _names("data_type act_bits act_data_type act_group_size act_sym act_dynamic")
_COMMON = (
    _names("bits group_size sym desc_act format pack_dtype zero_point")
    | _PROVENANCE
    | _CALIBRATION
    | _KERNEL_CHOICE
    | _CHOICE_OF_LAYERS
    | _NUMBER_TYPES
)
# These act only together with static_kv_dtype or static_attention_dtype, which are refused.
_AUTOROUND = _names("static_kv_granularity static_attention_granularity")

_COMPRESSED_TENSORS = _PROVENANCE | _names("""
    config_groups format ignore kv_cache_scheme sparsity_config transform_config
    quantization_status global_compression_ratio run_compressed dequantize use_optimized_inference
""")
_SCHEME = _names("targets format weights input_activations output_activations")
_SCHEME_WEIGHTS = _names("""
    num_bits type symmetric group_size strategy actorder observer observer_kwargs scale_dtype
    zp_dtype block_structure
""")

_FP8 = _PROVENANCE | _names("""
    activation_scheme weight_block_size expert_dtype fmt scale_fmt kv_cache_scheme dequantize
    modules_to_not_convert modules_to_convert ignored_layers ignore
""")
# ModelOpt's config_groups only restate quant_algo, in compressed-tensors' words.
_MODELOPT = _PROVENANCE | _names("""
    quant_algo group_size quantized_layers config_groups exclude_modules ignore quant_library
    kv_cache_quant_algo kv_cache_scheme kv_cache_quantized_layers kv_cache_schema_version
""")


def check_gptq_or_awq(settings: Settings) -> None:
    _check(settings, _COMMON | _AUTOROUND | {"dynamic"})
    _check_integer_weights(settings)


def check_autoround(settings: Settings) -> None:
    _check(settings, _COMMON | _AUTOROUND | {"packing_format", "extra_config"})
    _check_integer_weights(settings)


def check_compressed_tensors(settings: Settings) -> None:
    _check(settings, _COMPRESSED_TENSORS)


def check_scheme(scheme: Settings) -> None:
    """Checks one of compressed-tensors' config_groups."""
    _check(scheme, _SCHEME)
    _check(scheme.section("weights"), _SCHEME_WEIGHTS)


def check_fp8(settings: Settings) -> None:
    # AutoRound adds its own words for what the method's settings already say.
    restated = _COMMON if "autoround_version" in settings.values else frozenset()
    _check(settings, _FP8 | restated)
    settings.choice("fmt", ("e4m3", "float8_e4m3fn"), "e4m3")
    settings.choice("scale_fmt", ("float", "ue8m0"), "float")


def check_mxfp4(settings: Settings) -> None:
    _check(settings, _PROVENANCE | {"modules_to_not_convert", "dequantize"})


def check_modelopt(settings: Settings) -> None:
    _check(settings, _MODELOPT)


def check_mixgemm(settings: Settings) -> None:
    """Each layer describes itself, so what a config says of how it was made is harmless."""
    _check(
        settings, _names("quant_method version bits group_size symmetric format skip fuse device")
    )


def check_description(description: Settings) -> None:
    """Checks the description of a layer in mixgemm's own format."""
    _check(description, _names("shape bits group_size parts code_type scale_type scale_rows"))


def _check(settings: Settings, known: frozenset[str]) -> None:
    for key, value in settings.values.items():
        if key in known or not value:  # False, zero or an empty value turns a feature off.
            continue
        if key in _UNSUPPORTED:
            raise settings.error(f"{key} {value!r:.60} is not supported: {_UNSUPPORTED[key]}")
        raise settings.error(
            f"the quantization setting {key!r} is unknown to mixgemm, and could change the "
            "results; if it does not, remove it from the config"
        )


def _check_integer_weights(settings: Settings) -> None:
    settings.choice("data_type", ("int", "int_sym", "int_asym"), "int")
    settings.choice("act_bits", (16, 32), 16)
