"""Machine code on disk, in one file per kernel, named by a hash of all that went into it.

A file appears in one step and starts with its own checksum, so no lock is needed: writers that race
store the same bytes, and a damaged file is a miss. No failure of the disk is an error.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

_DEFAULT_MEGABYTES = 256
_CHECKSUM_BYTES = 32
_SUFFIXES = (".cubin", ".partial")


def folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(
        os.path.expanduser(os.environ.get("MIXGEMM_CACHE_DIR") or f"{caches}/mixgemm/kernels")
    )


def max_bytes() -> int:
    text = os.environ.get("MIXGEMM_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"MIXGEMM_CACHE_MB={text!r}: use a whole number of megabytes")
    return int(text) << 20


def read(key: str) -> bytes | None:
    path = folder() / f"{key}.cubin"
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # The files used longest ago are evicted first.
    checksum, code = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    draft = folder() / f"{key}.{uuid.uuid4().hex}.partial"
    with suppress(OSError):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, code) + code)
            draft.replace(draft.with_name(f"{key}.cubin"))
        finally:
            draft.unlink(missing_ok=True)
        _evict()


def entries() -> dict[Path, os.stat_result]:
    """The cache's own files, with the drafts that killed writers left."""
    found = {}
    with suppress(OSError):
        for path in folder().iterdir():
            if path.suffix in _SUFFIXES and len(path.name.partition(".")[0]) == 2 * _CHECKSUM_BYTES:
                with suppress(OSError):
                    found[path] = path.stat()
    return found


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _evict() -> None:
    room = max_bytes()
    for path, status in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
