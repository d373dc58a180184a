"""Quantize a float model's linear layers and experts, and report each one's error.

Embeddings, the output head and expert routers stay as they are. The config and the tokenizer are
kept. The error is the norm of the weights' change over the norm of the weights.
"""

import argparse
import math

from tqdm import tqdm

from mixgemm.arrays import HostArray
from mixgemm.checkpoints.checkpoint import Checkpoint
from mixgemm.checkpoints.compressed_floats_writer import merged_layers, quantize_nvfp4
from mixgemm.checkpoints.coverage import FloatWeight, report
from mixgemm.checkpoints.messages import printable
from mixgemm.checkpoints.stored import StoredTensor
from mixgemm.cli import convert, options
from mixgemm.cli.roles import roles_of, without_skipped
from mixgemm.cli.sources import load_source
from mixgemm.cli.writers import WRITERS
from mixgemm.ops.quantization import quantize
from mixgemm.weights.weight import QuantizedWeight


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
        help='leave layers float by parts of their names, as in "down_proj", "layers.0" or '
        '"layers.*.mlp"; may be repeated',
    )


def _layers_of(tensor: StoredTensor, transposed: bool) -> dict[str, HostArray]:
    """The [N, K] matrices by name: one, or one per expert of a stack."""
    name = tensor.name.removesuffix(".weight")
    values = tensor.view().swapaxes(-1, -2) if transposed else tensor.view()
    return {name: values} if values.ndim == 2 else {f"{name}.{e}": w for e, w in enumerate(values)}


def _quantized(
    tensor: StoredTensor, w: HostArray, source: Checkpoint, args: argparse.Namespace
) -> tuple[QuantizedWeight, float, str]:
    """The weight, its error, and a note to print after that."""
    from mixgemm.checkpoints.clipping import relative_error, search_clipping

    try:
        if (args.format, args.to) == ("nvfp4", "compressed-tensors"):
            keys = (f"{name}.weight" for name in merged_layers(tensor.name.removesuffix(".weight")))
            weight = quantize_nvfp4(
                w, (source.tensors[key] for key in keys if key in source.tensors)
            )
        else:
            weight = quantize(w, **options.scheme_of(args)._asdict(), device="cpu")
    except ValueError as error:
        raise tensor.error(f"cannot be quantized: {error}") from error
    unclipped = relative_error(w, weight)
    if not args.search_clipping:
        return weight, unclipped, ""
    weight = search_clipping(w, weight, not args.asymmetric)
    return weight, relative_error(w, weight), f"  (unclipped {unclipped:.3%})"


def run(args: argparse.Namespace) -> None:
    from mixgemm.checkpoints.rewrite import rewrite

    if options.scheme_of(args).format and args.search_clipping:
        raise ValueError(f"--search-clipping is for integers, not --format {args.format}")
    source = load_source(args)
    if source:
        raise ValueError(f"{args.source} is already quantized; use mixgemm convert")
    stored = source.tensors.stored
    roles = without_skipped(roles_of(source, holds_stacks=args.to == "mixgemm"), args.skip)
    chosen = {key for key, role in roles.items() if role.reason is None}
    if not chosen:
        reasons = ", ".join(sorted({role.reason.value for role in roles.values() if role.reason}))
        raise ValueError(
            f"{args.source} has no float matrix named LAYER.weight to quantize"
            + (f"; each is one of: {reasons}" if reasons else "")
        )
    width = max(len(printable(key.removesuffix(".weight"))) for key in chosen)
    errors: dict[str, float] = {}
    nbytes = {key: tensor.nbytes for key, tensor in stored.items()}
    before = sum(nbytes.values())

    def quantize_layer(tensor: StoredTensor) -> dict[str, QuantizedWeight]:
        layers: dict[str, QuantizedWeight] = {}
        if tensor.name in chosen:
            for name, w in _layers_of(tensor, roles[tensor.name].transposed).items():
                label = printable(name)
                layers[name], errors[label], note = _quantized(tensor, w, source, args)
                tqdm.write(f"{label:{width}}  error {errors[label]:.3%}{note}")
            nbytes[tensor.name] = sum(layer.nbytes for layer in layers.values())
        return layers

    rewrite(
        source,
        args.destination,
        overwrite=args.overwrite,
        open_writer=WRITERS[args.to](source),
        quantizer=quantize_layer,
    )
    worst = max(errors, key=errors.__getitem__)
    mean = sum(errors.values()) / len(errors)
    print(f"mean error {mean:.3%}; largest {errors[worst]:.3%}, in {worst}")
    sizes = {key: math.prod(stored[key].shape) for key in roles}
    left = [FloatWeight(key, sizes[key], role.reason) for key, role in roles.items() if role.reason]
    print(report([sizes[key] for key in chosen], left, before, sum(nbytes.values())))
    print(f"wrote {args.destination} (quantized layers: {len(errors)})")
