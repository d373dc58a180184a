"""transformers' `mxfp4` method, in which gpt-oss stores its stacked experts."""

from collections.abc import Mapping
from dataclasses import replace

from mixgemm.checkpoints.config import Settings
from mixgemm.checkpoints.float_layers import MXFP4, float_layer
from mixgemm.checkpoints.known_settings import check_mxfp4
from mixgemm.checkpoints.stacks import unstack
from mixgemm.checkpoints.stored import Layer, StoredTensor, sibling

_BLOCK_BYTES = 16


def read_layers(tensors: Mapping[str, StoredTensor], settings: Settings) -> dict[str, Layer]:
    check_mxfp4(settings)
    layers: dict[str, Layer] = {}
    for key, blocks in tensors.items():
        if (name := key.removesuffix("_blocks")) != key:
            layers |= unstack(name, (blocks, sibling(tensors, blocks, f"{name}_scales")), _layer)
    return layers


def _layer(blocks: StoredTensor, scales: StoredTensor) -> Layer:
    if len(blocks.shape) != 3 or blocks.shape[2] != _BLOCK_BYTES:
        cause = f"has experts of shape {list(blocks.shape)}"
        raise blocks.error(f"{cause}, but mxfp4 needs [N, K / 32, {_BLOCK_BYTES}]")
    shape = blocks.shape[0], blocks.shape[1] * _BLOCK_BYTES
    codes = replace(blocks, shape=shape, view=lambda: blocks.view().reshape(shape))
    return float_layer(MXFP4, codes, scales)
