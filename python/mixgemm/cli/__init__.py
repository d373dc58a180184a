"""Quantized matrix products for NVIDIA GPUs."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

from mixgemm.checkpoints.messages import printable
from mixgemm.version import __version__

# Each is a module of this package with add_arguments and run; its docstring is its help.
COMMANDS = [
    "demo",
    "info",
    "plan",
    "precompile",
    "bench",
    "tune",
    "inspect",
    "quantize",
    "convert",
    "generate",
]

_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    warnings.formatwarning = _warning_line
    try:
        args.run(args)
    except _USER_ERRORS as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"mixgemm {args.command}: {printable(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _warning_line(message: object, *_: object, **__: object) -> str:
    """A command's user has no use for the line of Python that warned."""
    return f"mixgemm: warning: {printable(' '.join(str(message).split()))}\n"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mixgemm", description=__doc__)
    parser.add_argument("--version", action="version", version=f"mixgemm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
