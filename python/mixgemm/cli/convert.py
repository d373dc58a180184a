"""Rewrite a quantized checkpoint in mixgemm's format or as compressed-tensors.

The values, the config and the tokenizer are kept.
"""

import argparse
from pathlib import Path

from mixgemm.checkpoints import Checkpoint, load
from mixgemm.checkpoints.rewrite import WRITERS, rewrite


def add_source_arguments(parser: argparse.ArgumentParser, metavar: str = "source") -> None:
    parser.add_argument(
        "source", metavar=metavar, help="a file, a folder or a Hugging Face model's name"
    )
    parser.add_argument("--subfolder", help="the folder inside it that holds the model")
    parser.add_argument("--filename", help="the file to read, if it holds several models")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--cache-dir", help="where downloads from the hub are kept")
    parser.add_argument("--local-files-only", action="store_true", help="download nothing")


def load_source(args: argparse.Namespace) -> Checkpoint:
    """Takes no token, since other users can read a command line. HF_TOKEN serves instead."""
    names = ("subfolder", "filename", "revision", "cache_dir", "local_files_only")
    return load(args.source, device="cpu", **{name: getattr(args, name) for name in names})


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
    rewrite(source, args.destination, overwrite=args.overwrite, to=args.to)
    print(f"wrote {args.destination} (quantized layers: {len(source)})")
