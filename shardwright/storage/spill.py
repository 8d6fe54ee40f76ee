"""Packs the values of a shuffle. Beam's local runner would hold them all in memory."""

import io
import os
import pickle
import threading
import zlib
from typing import Any

import google_crc32c

from shardwright.errors import FileChanged
from shardwright.storage.base import disk_errors

Packed = bytes | tuple[str, int, int, int]
"""A value, or its file, offset, length and checksum."""


def pack(value: object, folder: str | None) -> Packed:
    """Appends the value to this thread's file in `folder`, and returns where it lies.

    Without a folder it returns the value's bytes, for a runner whose shuffle has disks.
    """
    data = _pickled(value)
    if folder is None:
        return zlib.compress(data, 1)
    path = f"{folder}/spill-{os.getpid()}-{threading.get_ident()}"
    with disk_errors(path), open(path, "ab") as file:
        return path, file.tell(), file.write(data), google_crc32c.value(data)


def unpack(packed: Packed) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(zlib.decompress(packed))
    path, offset, length, checksum = packed
    with disk_errors(path), open(path, "rb") as file:
        file.seek(offset)
        data = file.read(length)
    if google_crc32c.value(data) != checksum:
        raise FileChanged(f"The temporary file {path} was changed. Run the command again.")
    return pickle.loads(data)


def _pickled(value: object) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # No value holds itself, and remembering each cell takes most of the time.
    pickler.dump(value)
    return data.getvalue()
