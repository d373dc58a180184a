"""Time the tiles on your layers and store the fastest for this GPU.

Later calls of those shapes, in any process, use the stored tiles. Needs PyTorch or CuPy.
"""

import argparse

from mixgemm.cli.options import (
    SHAPES_HELP,
    add_format_arguments,
    add_input_argument,
    scheme_of,
    shapes_of,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "layers",
        nargs="+",
        metavar="LAYER",
        help=f"{SHAPES_HELP}; or a model's config.json or its folder",
    )
    parser.add_argument(
        "--m", type=int, nargs="+", help="numbers of tokens (default: powers of two up to 4096)"
    )
    add_format_arguments(parser)
    add_input_argument(parser)


def run(args: argparse.Namespace) -> None:
    from mixgemm.arrays import resolve_device
    from mixgemm.dispatch import describe_gpu, tuned
    from mixgemm.tuning.tuner import TOKENS, tune

    winners = tune(
        [shape for layer in args.layers for shape in shapes_of(layer)],
        m=args.m or TOKENS,
        **scheme_of(args)._asdict(),
        quantize_input=args.quantize_input,
    )
    print(f"{'N':>6} {'K':>6} {'M':>6} {'us':>9} {'speedup':>8}  tile")
    for w in winners:
        print(f"{w.n:6} {w.k:6} {w.m:6} {w.microseconds:9.2f} {w.speedup:8.2f}  {w.tile}")
    print(f"Stored in {tuned.path_for(describe_gpu(resolve_device('cuda')))}")
