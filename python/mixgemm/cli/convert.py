"""Rewrite a quantized checkpoint in mixgemm's format or as compressed-tensors.

The values, the config and the tokenizer are kept.
"""

import argparse
from pathlib import Path

from mixgemm.checkpoints.rewrite import rewrite
from mixgemm.cli.sources import add_source_arguments, load_source
from mixgemm.cli.writers import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("destination", type=Path, help="the folder to write")
    parser.add_argument(
        "--to",
        choices=list(WRITERS),
        default="mixgemm",
        help="the format to write; vLLM reads compressed-tensors (default: mixgemm)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a checkpoint there")


def run(args: argparse.Namespace) -> None:
    source = load_source(args)
    if not source:
        raise ValueError(f"{args.source} has no quantized layers; use mixgemm quantize")
    open_writer = WRITERS[args.to](source)
    rewrite(source, args.destination, overwrite=args.overwrite, open_writer=open_writer)
    print(f"wrote {args.destination} (quantized layers: {len(source)})")
