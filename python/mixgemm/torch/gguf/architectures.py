"""The GGUF architectures that run, and how each differs from its transformers model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mixgemm.checkpoints.messages import file_error


class Architecture(NamedTuple):
    model_type: str
    # llama.cpp rotates neighbouring rows of a head together, and transformers the two halves.
    interleaves_heads: bool = False
    adds_one_to_norms: bool = False
    expert_names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")


_ARCHITECTURES = {
    "llama": Architecture("llama", interleaves_heads=True),
    "qwen2": Architecture("qwen2"),
    "qwen2moe": Architecture("qwen2_moe"),
    "qwen3": Architecture("qwen3"),
    "qwen3moe": Architecture("qwen3_moe"),
    "gemma2": Architecture("gemma2", adds_one_to_norms=True),
    "gemma3": Architecture("gemma3_text", adds_one_to_norms=True),
    "phi3": Architecture("phi3"),
    "starcoder2": Architecture("starcoder2"),
    "gpt2": Architecture("gpt2"),
}
_MIXTRAL = Architecture("mixtral", interleaves_heads=True, expert_names=("w1", "w3", "w2"))


def architecture_of(metadata: Mapping[str, Any], file: object) -> Architecture:
    name = str(metadata.get("general.architecture"))
    if name not in _ARCHITECTURES:
        raise file_error(
            file,
            f"GGUF models of the architecture {name!r} do not run, though mixgemm.load reads their "
            f"layers; those that do are {', '.join(_ARCHITECTURES)}",
        )
    is_mixtral = name == "llama" and metadata.get("llama.expert_count")
    return _MIXTRAL if is_mixtral else _ARCHITECTURES[name]
