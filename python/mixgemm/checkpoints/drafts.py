"""The hidden folders in which saves are assembled."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mixgemm.checkpoints.locks import locked


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A new, empty folder on the file system of `parent`, which other users cannot see into.

    Its lock is held for as long as it exists, which tells it apart from a killed save's.
    """
    parent.mkdir(parents=True, exist_ok=True)
    private = parent / f".mixgemm-{secrets.token_hex(4)}.partial"
    with locked(private.with_suffix(".lock")):
        try:
            private.mkdir(mode=0o700)
            (private / "files").mkdir()
            yield private / "files"
        finally:
            shutil.rmtree(private, ignore_errors=True)


def remove_abandoned_drafts(parent: Path) -> None:
    for leftover in sorted(parent.glob(f".mixgemm-{'[0-9a-f]' * 8}.*")):
        # The lock times out if the save is still running, and is denied if it is another user's.
        with suppress(OSError), locked(leftover.with_suffix(".lock"), timeout=0):
            shutil.rmtree(leftover.with_suffix(".partial"), ignore_errors=True)
