"""Fetching one model's files from the Hugging Face hub."""

import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixgemm.checkpoints.optional import require


def download(
    name: str, select: Callable[[list[str]], list[str]], options: dict[str, Any]
) -> tuple[Path, list[str] | None]:
    """Downloads the files that `select` picks from the repository, or finds them in the cache.

    Returns their folder and the repository's listing, which is None when the hub was not reached.
    """
    hub = require("huggingface_hub", "hub")
    listing, failure = None, None
    # The client's errors share no base class, hence the broad handlers.
    if not options.get("local_files_only"):
        try:
            listing = hub.list_repo_files(
                name, revision=options.get("revision"), token=options.get("token")
            )
        except Exception as error:
            failure = error
    if listing is None:
        wanted, options = [], options | {"local_files_only": True}
    else:
        wanted = [glob.escape(file) for file in select(listing)]
    try:
        return Path(hub.snapshot_download(name, allow_patterns=wanted, **options)), listing
    except Exception as error:
        lines = [line for line in str(failure or error).splitlines() if line.strip()]
        at = f" at revision {options['revision']!r}" if options.get("revision") else ""
        raise FileNotFoundError(
            f"{name}{at}: no such file or folder, and the Hugging Face hub gave: "
            f"{' '.join(lines[:2]):.300}"
        ) from failure or error
