"""Rewrite a quantized checkpoint in mixgemm's format, with the same values.

The config and the tokenizer are kept.
"""

import argparse
from pathlib import Path

from mixgemm.checkpoints import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a file, a folder or a Hugging Face model's name")
    parser.add_argument("destination", type=Path, help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a checkpoint there")


def run(args: argparse.Namespace) -> None:
    from mixgemm.checkpoints.rewrite import rewrite

    source = load(args.source, device="cpu")
    if not source:
        raise ValueError(f"{args.source} has no quantized layers; use mixgemm quantize")
    rewrite(source, args.destination, overwrite=args.overwrite)
    print(f"wrote {args.destination} (quantized layers: {len(source)})")
