"""Imports of the packages that only some formats need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Imports `module`, or says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs the {module} package; install it with: pip install "mixgemm[{extra}]"'
        ) from error
