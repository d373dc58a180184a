"""Explain the choice of tile for a shape. It needs no GPU."""

import argparse

from mixgemm.cli.options import (
    add_expert_arguments,
    add_format_arguments,
    add_gpu_argument,
    add_input_argument,
    positive_integer,
    scheme_of,
)
from mixgemm.dispatch import plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--m", type=positive_integer, default=1, help="tokens (default: 1)")
    add("--n", type=positive_integer, default=4096, help="output channels (default: 4096)")
    add("--k", type=positive_integer, default=4096, help="input channels (default: 4096)")
    add_expert_arguments(parser)
    add_format_arguments(parser)
    add_input_argument(parser)
    add("--batch-invariant", action="store_true", help="keep a row's bits the same in any batch")
    add_gpu_argument(parser)


def run(args: argparse.Namespace) -> None:
    choice = plan(
        args.m,
        args.n,
        args.k,
        **scheme_of(args)._asdict(),
        quantize_input=args.quantize_input,
        batch_invariant=args.batch_invariant,
        gpu=args.gpu,
        experts=args.experts,
        top_k=args.top_k,
    )
    print(choice)
