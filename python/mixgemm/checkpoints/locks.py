"""Locks between the processes and threads that write to one folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(file: Path, timeout: float = -1) -> Iterator[None]:
    """Holds a lock on `file`, then deletes it. Raises TimeoutError after `timeout` seconds.

    The operating system releases the lock of a process that is killed.
    """
    from filelock import FileLock  # It imports asyncio, which would slow `import mixgemm`.

    while True:
        with file.open("ab") as opened, FileLock(file, timeout):
            # A waiter can win the lock on a file that its last holder has just deleted. That
            # lock excludes nobody, so it counts only if the path still names the same file.
            if not _still_names(file, os.fstat(opened.fileno())):
                continue
            try:
                yield
            finally:
                with suppress(OSError):  # Windows cannot delete an open file.
                    file.unlink()
            return


def _still_names(file: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(file.stat(), status)
    except FileNotFoundError:
        return False
