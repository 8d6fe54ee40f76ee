"""Packs the values of a shuffle. Beam's local runner would hold them all in memory."""

import io
import os
import pickle
import threading
import zlib
from typing import Any

from shardwright.storage.base import disk_errors

Packed = bytes | tuple[str, int, int]
"""A value, or its file, offset and length."""


def pack(value: object, folder: str | None) -> Packed:
    """Appends the value to this thread's file in `folder`, and returns where it lies.

    Without a folder it returns the value's bytes, for a runner whose shuffle has disks.
    """
    if folder is None:
        return zlib.compress(_pickled(value), 1)
    data = zlib.compress(_pickled(value), 0)  # A disk is quicker than deflate. The checksum stays.
    with disk_errors(path := f"{folder}/spill-{os.getpid()}-{threading.get_ident()}"):
        os.makedirs(folder, exist_ok=True)
        with open(path, "ab") as file:
            return path, file.tell(), file.write(data)


def unpack(packed: Packed) -> Any:
    if not isinstance(packed, bytes):
        path, offset, length = packed
        with disk_errors(path), open(path, "rb") as file:
            file.seek(offset)
            packed = file.read(length)
    return pickle.loads(zlib.decompress(packed))


def _pickled(value: object) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # No value holds itself, and remembering each cell takes most of the time.
    pickler.dump(value)
    return data.getvalue()
