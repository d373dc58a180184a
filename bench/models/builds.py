"""Published architectures with random weights, built on the device one block at a time."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bench.harness import weights
from bench.harness.layers import FORMATS, Shape
from bench.peers import grid
from mixgemm.torch import quantize_model
from mixgemm.torch.blocks import fuse_block

_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
)
_TIED = {"tie_word_embeddings": True}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
ARCHITECTURES: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "qwen2.5-1.5b": ("qwen2", (1536, 8960, 28, 12, 2, 128, 151_936), _TIED),
    "qwen3-1.7b": ("qwen3", (2048, 6144, 28, 16, 8, 128, 151_936), _TIED),
    "gemma3-4b": ("gemma3_text", (2560, 10240, 34, 8, 4, 256, 262_208), {"sliding_window": 1024}),
    "mistral-7b": ("mistral", (4096, 14336, 32, 32, 8, 128, 32_768), {"sliding_window": None}),
    "qwen3-8b": ("qwen3", (4096, 12288, 36, 32, 8, 128, 151_936), {}),
    "qwen3-30b-a3b": ("qwen3_moe", (2048, 6144, 48, 32, 4, 128, 151_936), _EXPERTS),
}
_TINY = 128, 256, 2, 4, 2, 32, 512

PEERS = ("marlin", "humming_pdl")
# bf16 is transformers' own model. bf16_merged and the peers have mixgemm's merged projections.
CONTENDERS = ("bf16", "w4a16", "w8a16", "bf16_merged", *PEERS)

_PEER_PRODUCTS: list[Callable[[Tensor], Tensor]] = []


@torch.library.custom_op("bench::peer_product", mutates_args=())
def _peer_product(x: Tensor, index: int) -> Tensor:
    """A step replays only what PyTorch sees as an op."""
    return _PEER_PRODUCTS[index](x)


class PeerLinear(nn.Module):
    """An int4 layer. It leaves out any bias, rather than charge the peer a kernel for it."""

    def __init__(self, peer: str, shape: Shape, batches: Sequence[int]) -> None:
        super().__init__()
        weight = weights.RandomWeight(shape, FORMATS["w4a16"])
        weight.codes.masked_fill_(weight.codes == 0, 8)  # A mean would compound over the blocks.
        tensors, run = getattr(grid, peer)(weight, batches)
        self.index = len(_PEER_PRODUCTS)
        _PEER_PRODUCTS.append(lambda x: run(x, *tensors))

    def forward(self, x: Tensor) -> Any:
        return _peer_product(x.flatten(0, -2), self.index).unflatten(0, x.shape[:-1])


def build(architecture: str, contender: str, batches: Sequence[int] = (), **changes: Any) -> Any:
    """The same values for every contender but the peers, which must be told their `batches`."""
    kind, sizes, settings = ARCHITECTURES[architecture]
    if weights.DEVICE == "cpu":
        sizes, settings = _TINY, settings | {"num_experts": 8, "moe_intermediate_size": 128}
    settings = dict(zip(_SIZES, sizes, strict=True)) | settings | {"eos_token_id": None} | changes
    config = transformers.AutoConfig.for_model(kind, **settings)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=weights.DTYPE)
    torch.manual_seed(0)
    blocks, model.model.layers = model.model.layers, nn.ModuleList()
    model.to_empty(device=weights.DEVICE).init_weights()
    model.tie_weights()
    for block in blocks:
        for name, parameter in block.to_empty(device=weights.DEVICE).named_parameters():
            parameter.data.normal_(float("norm" in name and "gemma" not in kind), 0.02)
        model.model.layers.append(_converted(block, contender, batches))
    return model.eval().requires_grad_(False)


def _converted(block: nn.Module, contender: str, batches: Sequence[int]) -> nn.Module:
    if contender in FORMATS:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")  # Each block would report its sizes.
            return quantize_model(block, **FORMATS[contender]._asdict())
    if contender != "bf16":
        block.apply(fuse_block)
    if contender in PEERS:
        for name, layer in list(block.named_modules()):
            if isinstance(layer, nn.Linear):
                block.set_submodule(
                    name, PeerLinear(contender, Shape(*layer.weight.shape), batches)
                )
    return block
