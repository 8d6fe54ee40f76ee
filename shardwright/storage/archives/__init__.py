"""Kinds of archive, which a path may pass through as if they were folders."""

import os
import re
import threading
import time
from typing import TYPE_CHECKING

from shardwright.storage.archives import parquet_file, tar_file, zip_file
from shardwright.storage.base import Store

if TYPE_CHECKING:
    from shardwright.storage.archives.store import ArchiveStore

KINDS = [
    zip_file.KIND,
    tar_file.PLAIN,
    tar_file.COMPRESSED,
    parquet_file.KIND,
]

_SUFFIXES = "|".join(f"({kind.suffix})" for kind in KINDS)
_ARCHIVE = re.compile(rf"\.(?:{_SUFFIXES})(?=/|$)", re.IGNORECASE)
_SECONDS_TRUSTED = 30.0  # Where asking costs a request. A member's CRC notices a change before.

_lock = threading.Lock()
_known: dict[tuple[int, str], tuple[float, "ArchiveStore | None"]] = {}


def within(store: Store, path: str) -> Store:
    """The archive in `store` that holds `path`, or else `store`. A folder may be named `a.zip`."""
    for found in _ARCHIVE.finditer(path):
        outer = path[: found.end()]
        if "*" not in outer:
            store = _archive(store, outer, (found.lastindex or 1) - 1) or store
    return store


def outermost(store: Store, path: str) -> str:
    """Returns the first archive on the way to `path`, or else `path`."""
    outers = (path[: found.end()] for found in _ARCHIVE.finditer(path))
    return next((one for one in outers if "*" not in one and within(store, one) is not store), path)


def is_named_so(path: str) -> bool:
    return any(found.end() == len(path) for found in _ARCHIVE.finditer(path))


def read_names_as(encoding: str) -> None:
    from shardwright.storage.archives import unpacking  # It imports the stores.

    if encoding != unpacking.name_encoding:
        unpacking.name_encoding = encoding
        forget()


def forget() -> None:
    _known.clear()


def _archive(holder: Store, path: str, kind: int) -> "ArchiveStore | None":
    from shardwright.storage.archives.store import ArchiveStore  # It imports the stores.

    key = os.getpid(), path  # A forked child must not use its parent's connections.
    asked, archive = _known.get(key, (None, None))
    if holder.slow and asked and time.monotonic() - asked < _SECONDS_TRUSTED:
        return archive
    etag = holder.etag(path)
    with _lock:
        archive = _known.get(key, (None, None))[1]
        if not (archive and archive.version == etag):
            archive = ArchiveStore(holder, path, etag, KINDS[kind]) if etag else None
        _known[key] = time.monotonic(), archive
    return archive
