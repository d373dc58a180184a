"""Replacing several files of a folder, all or nothing.

No system call does that, so the files move one at a time through a journal inside the folder:

    1. The new files arrive in .mixgemm-swap/new.
    2. The files that they replace move to .mixgemm-swap/old.
    3. `old` is renamed to `replaced`. This is the commit.
    4. The new files move into the folder, and the journal is deleted.

After a crash, `old` moves back if it still exists, and otherwise `new` moves in. The weights leave
first and arrive last, so a reader that ignores the journal never pairs them with a wrong config.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mixgemm.checkpoints.locks import locked
from mixgemm.checkpoints.shards import is_index, is_shard

_JOURNAL = ".mixgemm-swap"
_LOCK = ".mixgemm.lock"
_READER_TIMEOUT_SECONDS = 30


@contextmanager
def exclusive_access(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Keeps other saves out of `folder`, and first completes or undoes one that was killed."""
    with locked(folder / _LOCK, timeout):
        _settle(folder)
        yield


def finish_interrupted_save(folder: Path) -> None:
    """Leaves a whole checkpoint in `folder` if a save was killed there, or is being published."""
    if not os.path.lexists(folder / _JOURNAL):
        return
    try:
        with exclusive_access(folder, _READER_TIMEOUT_SECONDS):
            pass
    except OSError as error:
        raise OSError(
            f"{folder}: a save was interrupted here and could not be finished ({error}); to finish "
            "it, load the folder again with permission to write to it"
        ) from error


def swap_files(folder: Path, staging: Path, stale: Iterable[Path]) -> None:
    """Moves the files of `staging` into `folder` and removes `stale`. Needs `exclusive_access`."""
    arriving = files_under(staging)
    leaving = {name for name in arriving if os.path.lexists(folder / name)}
    leaving |= {file.relative_to(folder) for file in stale}
    for name in leaving:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder, where a save needs a file")
    if len(arriving) == 1 and leaving <= set(arriving):
        _move(arriving, staging, folder)  # One rename is atomic without a journal.
        flush(folder)
        return
    journal = folder / _JOURNAL
    try:
        journal.mkdir(mode=0o700)
        staging.rename(journal / "new")
        (journal / "old").mkdir()
        _move(sorted(leaving, key=_arrival_order, reverse=True), folder, journal / "old")
        flush(journal / "old")
        (journal / "old").rename(journal / "replaced")
        flush(journal)
    finally:
        _settle(folder)


def files_under(folder: Path) -> list[Path]:
    """The relative path of every file, in the order in which they are to arrive."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(names, key=_arrival_order)


def flush(path: Path) -> None:
    """Writes a file or a folder to disk. Otherwise a power cut could reorder the steps."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _arrival_order(name: Path) -> tuple[bool, bool, Path]:
    return is_index(name), is_shard(name), name


def _move(names: Iterable[Path], source: Path, target: Path) -> None:
    for name in names:
        if not (target / name).parent.resolve().is_relative_to(target.resolve()):
            raise OSError(f"{(target / name).parent} is a link that leads out of the folder")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)


def _settle(folder: Path) -> None:
    journal = folder / _JOURNAL
    if not os.path.lexists(journal):
        return
    old, new = journal / "old", journal / "new"
    if any(path.is_symlink() for path in (journal, old, new)):
        raise OSError(f"{journal} holds a link, so no save wrote it; delete it")
    if old.is_dir():
        _move(files_under(old), old, folder)
    elif (journal / "replaced").is_dir() and new.is_dir():
        _move(files_under(new), new, folder)
    flush(folder)
    shutil.rmtree(journal)
