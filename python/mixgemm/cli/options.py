"""Options that several commands share."""

import argparse
import re
from pathlib import Path

from mixgemm.arrays.quantized_activations import QUANTIZERS
from mixgemm.dispatch.expert_layer import ExpertShape
from mixgemm.dispatch.gpus import KNOWN_GPUS
from mixgemm.tuning.shapes import LayerShape, shapes_in_config
from mixgemm.weights.code_types import INTEGER_BITS
from mixgemm.weights.schemes import (
    DEFAULT_BITS,
    DEFAULT_GROUP_SIZE,
    FLOAT_FORMATS,
    Scheme,
    check_scheme,
)

SHAPES_HELP = (
    "a weight's shape NxK, such as 4096x14336; top k of so many experts with their hidden and "
    "intermediate sizes, such as 8of128x2048x768"
)


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bits", type=int, choices=INTEGER_BITS, default=DEFAULT_BITS, help="(default: 4)"
    )
    parser.add_argument(
        "--group-size",
        type=group_size,
        default=DEFAULT_GROUP_SIZE,
        help='a multiple of 16, or "channel" (default: 128)',
    )
    parser.add_argument("--asymmetric", action="store_true", help="give each group a zero point")
    parser.add_argument(
        "--format", choices=FLOAT_FORMATS, help="float codes, with the format's own bits and groups"
    )


def scheme_of(args: argparse.Namespace) -> Scheme:
    return check_scheme(args.bits, args.group_size, not args.asymmetric, args.format)


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quantize-input",
        choices=tuple(QUANTIZERS),
        help="quantize the activations too, to int8 or FP8",
    )


def add_expert_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--experts", type=positive_integer, help="for a layer of this many experts")
    parser.add_argument(
        "--top-k",
        type=positive_integer,
        help="for a whole `moe` layer, of hidden size K and intermediate size N",
    )


def add_gpu_argument(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(gpu.name for gpu in KNOWN_GPUS)
    parser.add_argument("--gpu", help=f"{names} (default: this machine's, or else the H100)")


def written_shape(text: str) -> LayerShape | None:
    """As in 4096x14336, or 8of128x2048x768 for experts."""
    if not re.fullmatch(r"(\d+of\d+[xX×])?\d+[xX×]\d+", text):
        return None
    sizes = [int(size) for size in re.findall(r"\d+", text)]
    if 0 in sizes:
        raise ValueError(f"{text!r} is empty: use a positive (N, K)")
    if len(sizes) == 2:
        return sizes[0], sizes[1]
    top_k, experts, hidden, intermediate = sizes
    return ExpertShape(experts, top_k, hidden, intermediate).checked()


def shapes_of(layer: str) -> list[LayerShape]:
    """Of a LAYER argument: a shape, or a model's config.json or its folder."""
    if shape := written_shape(layer):
        return [shape]
    if not Path(layer).exists():
        raise ValueError(f"{layer!r} is neither a shape such as 4096x14336 nor a file or folder")
    return shapes_in_config(Path(layer))


def group_size(text: str) -> int | None:
    return None if text.lower() in ("channel", "none", "-1") else int(text)


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
