"""Which of a float checkpoint's tensors `mixgemm quantize` takes, and why the others stay float."""

import importlib.metadata
import importlib.util
import re

from mixgemm.arrays import FLOAT_TYPES
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.coverage import Reason, Role, matches
from mixgemm.checkpoints.stored import StoredTensor

# Where transformers cannot say what a matrix is, its name must.
_BY_NAME = {
    Reason.SKIPPED: re.compile(r"output|embed_out|(.*\.)?lm_head"),
    Reason.EMBEDDING: re.compile(r".*emb[^.]*|(.*\.)?(wte|wpe|shared|relative_attention_bias)"),
    Reason.ROUTER: re.compile(
        r"(.*\.)?(gate(\.wg)?|router(\..*)?|shared_expert_gate|ffn_gate_inp.*)"
    ),
    Reason.ADAPTER: re.compile(r".*\.lora_[AB](\..*)?"),
}
# These models' blocks use transformers' Conv1D, which stores [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt")
_TRANSPOSED_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")


def has_conv1d(source: Checkpoint) -> bool:
    return source.config.get("model_type") in _TRANSPOSED_MODELS


def can_ask_transformers(source: Checkpoint) -> bool:
    """The commands work without it, so a release older than the `torch` extra's is passed over."""
    is_installed = all(map(importlib.util.find_spec, ("torch", "transformers")))
    if not is_installed or "model_type" not in source.config:
        return False
    from packaging.version import Version  # transformers depends on it.

    return Version(importlib.metadata.version("transformers")) >= Version("5.9")


def _role_by_name(tensor: StoredTensor, source: Checkpoint) -> Role:
    layer = tensor.name.removesuffix(".weight")
    reason = next((reason for reason, names in _BY_NAME.items() if names.fullmatch(layer)), None)
    return Role(reason, (), has_conv1d(source) and layer.endswith(_TRANSPOSED_LAYERS))


def roles_of(source: Checkpoint, holds_stacks: bool) -> dict[str, Role]:
    """Every float matrix or stack of the checkpoint."""
    known: dict[str, Role] = {}
    if can_ask_transformers(source):
        from mixgemm.torch.skeleton import roles_in_model

        known = roles_in_model(source)
    roles = {}
    for key, tensor in source.tensors.stored.items():
        if len(tensor.shape) < 2 or not tensor.nbytes or tensor.dtype.name not in FLOAT_TYPES:
            continue
        # Stacked experts' biases have two dimensions, and GPT-2 calls its causal mask a bias.
        if key.endswith(("_proj_bias", ".bias")):
            continue
        role = known.get(key) or _role_by_name(tensor, source)
        is_layer = len(tensor.shape) == 2 and key.endswith(".weight")
        is_stack = len(tensor.shape) == 3 and key in known and holds_stacks
        if is_layer and role.reason is Reason.EXPERTS:
            role = role._replace(reason=None)  # This file stores its experts one by one.
        elif not (is_layer or is_stack) and role.reason is None:
            role = role._replace(reason=Reason.EXPERTS if "expert" in key else Reason.NOT_LINEAR)
        roles[key] = role
    return roles


def without_skipped(roles: dict[str, Role], patterns: list[str]) -> dict[str, Role]:
    """A pattern may use the file's names or the loaded model's."""
    for pattern in patterns:
        skipped = {
            key: role._replace(reason=Reason.SKIPPED)
            for key, role in roles.items()
            if any(matches(name, pattern) for name in (key, *role.names))
        }
        if not skipped and not any(names.fullmatch(pattern) for names in _BY_NAME.values()):
            raise ValueError(f"--skip {pattern!r} matches no layer; mixgemm inspect lists them")
        roles = roles | skipped
    return roles
