"""Beam's local runner holds a shuffle in memory. So values go to disk, and their places to it."""

import io
import os
import pickle
import uuid
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from shardwright.storage.base import disk_errors

K = TypeVar("K")
Packed = bytes | tuple[str, int, int]
"""A value, or its file, offset and length."""
ASIDE = -1
"""The key of what goes through a shuffle without being grouped. Dask has no second outputs."""


def pack(items: Iterable[tuple[K, object]], folder: str | None) -> Iterator[tuple[K, Packed]]:
    """Packs values for a shuffle, into a file in `folder`.

    Without a folder the values travel themselves, for a runner whose shuffle has disks.
    """
    level = int(folder is None)  # A local disk is quicker than deflate, whose checksum stays.
    packed = ((key, zlib.compress(_pickled(value), level)) for key, value in items)
    if folder is None:
        yield from packed
        return
    with disk_errors(path := f"{folder}/{uuid.uuid4().hex}"):
        os.makedirs(folder, exist_ok=True)
    for key, data in packed:
        with disk_errors(path), open(path, "ab") as file:
            place = path, file.tell(), file.write(data)
        yield key, place


def _pickled(value: object) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # No value holds itself, and remembering each cell takes most of the time.
    pickler.dump(value)
    return data.getvalue()


def unpack(packed: Packed) -> Any:
    if not isinstance(packed, bytes):
        path, offset, length = packed
        with disk_errors(path), open(path, "rb") as file:
            file.seek(offset)
            packed = file.read(length)
    return pickle.loads(zlib.decompress(packed))
