"""The arguments that name a model, on disk or on the hub."""

import argparse
from typing import Any

from mixgemm.checkpoints import Checkpoint, load


def add_source_arguments(parser: argparse.ArgumentParser, metavar: str = "source") -> None:
    parser.add_argument(
        "source", metavar=metavar, help="a file, a folder or a Hugging Face model's name"
    )
    parser.add_argument("--subfolder", help="the folder inside it that holds the model")
    parser.add_argument("--filename", help="the file to read, if it holds several models")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--cache-dir", help="where downloads from the hub are kept")
    parser.add_argument("--local-files-only", action="store_true", help="download nothing")


def location_of(args: argparse.Namespace) -> dict[str, Any]:
    """Has no token, since other users can read a command line. HF_TOKEN serves instead."""
    names = ("subfolder", "filename", "revision", "cache_dir", "local_files_only")
    return {name: value for name in names if (value := getattr(args, name))}


def load_source(args: argparse.Namespace) -> Checkpoint:
    return load(args.source, device="cpu", **location_of(args))
