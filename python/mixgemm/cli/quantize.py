"""Quantize a float model's linear layers, and report each one's error.

Embeddings, the output head and expert routers stay as they are. The config and the tokenizer are
kept. The error is the norm of the weights' change over the norm of the weights.
"""

import argparse
import re
from fnmatch import fnmatchcase

from tqdm import tqdm

from mixgemm.arrays import FLOAT_TYPES
from mixgemm.checkpoints import load
from mixgemm.checkpoints.stored import StoredTensor
from mixgemm.cli import convert, options
from mixgemm.ops.quantization import quantize
from mixgemm.weights.plain import check_format
from mixgemm.weights.weight import QuantizedWeight

# A checkpoint does not say which matrices belong to linear layers, so their names must.
_LEFT_ALONE = re.compile(
    r".*emb[^.]*|output|(.*\.)?(wte|wpe|shared|relative_attention_bias|lm_head|gate|router)"
)
# These models' blocks use transformers' Conv1D, which stores [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt")
_TRANSPOSED_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    convert.add_arguments(parser)
    options.add_format_arguments(parser)
    parser.add_argument(
        "--search-clipping",
        action="store_true",
        help="try 12 ranges for each group and keep the one with the least error",
    )
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="PATTERN",
        help='leave matching layers unquantized, as in "*.down_proj"; may be repeated',
    )


def _is_linear(tensor: StoredTensor) -> bool:
    layer = tensor.name.removesuffix(".weight")
    is_matrix = len(tensor.shape) == 2 and tensor.nbytes > 0 and tensor.dtype.name in FLOAT_TYPES
    return is_matrix and layer != tensor.name and not _LEFT_ALONE.fullmatch(layer)


def _chosen_layers(tensors: list[StoredTensor], args: argparse.Namespace) -> dict[str, str]:
    """The layer's name for each tensor that is to be quantized."""
    linear = {t.name: t.name.removesuffix(".weight") for t in tensors if _is_linear(t)}
    chosen = dict(linear)
    for pattern in args.skip:
        matches = [
            name for name, layer in linear.items() if fnmatchcase(f".{layer}", f"*.{pattern}")
        ]
        if not matches and not _LEFT_ALONE.fullmatch(pattern):
            raise ValueError(f"--skip {pattern!r} matches no layer; mixgemm inspect lists them")
        chosen = {name: layer for name, layer in chosen.items() if name not in matches}
    if not chosen:
        raise ValueError(f"{args.source} has no float matrix named LAYER.weight to quantize")
    return chosen


def run(args: argparse.Namespace) -> None:
    from mixgemm.checkpoints.clipping import relative_error, search_clipping
    from mixgemm.checkpoints.rewrite import rewrite

    bits, group_size = check_format(args.bits, args.group_size)
    symmetric = not args.asymmetric
    source = load(args.source, device="cpu")
    if source:
        raise ValueError(f"{args.source} is already quantized; use mixgemm convert")
    layers = _chosen_layers(list(source.tensors.stored.values()), args)
    has_conv1d = source.config.get("model_type") in _TRANSPOSED_MODELS
    width = max(map(len, layers.values()))
    errors: dict[str, float] = {}

    def quantize_layer(tensor: StoredTensor) -> QuantizedWeight | None:
        if (layer := layers.get(tensor.name)) is None:
            return None
        w = tensor.view().T if has_conv1d and layer.endswith(_TRANSPOSED_LAYERS) else tensor.view()
        try:
            weight = quantize(
                w, bits=bits, group_size=group_size, symmetric=symmetric, device="cpu"
            )
        except ValueError as error:
            raise tensor.error(f"cannot be quantized: {error}") from error
        errors[layer], note = relative_error(w, weight), ""
        if args.search_clipping:
            weight = search_clipping(w, weight, symmetric)
            errors[layer], note = relative_error(w, weight), f"  (unclipped {errors[layer]:.3%})"
        tqdm.write(f"{layer:{width}}  error {errors[layer]:.3%}{note}")
        return weight

    rewrite(source, args.destination, overwrite=args.overwrite, quantizer=quantize_layer)
    worst = max(errors, key=errors.__getitem__)
    mean = sum(errors.values()) / len(errors)
    print(f"mean error {mean:.3%}; largest {errors[worst]:.3%}, in {worst}")
    print(f"wrote {args.destination} (quantized layers: {len(errors)})")
