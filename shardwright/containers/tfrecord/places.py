"""Finds an uncompressed file's records, by an index beside it or from header to header."""

import array
import contextlib
import itertools
import posixpath
import re
from collections.abc import Callable, Sequence

from shardwright import storage
from shardwright.containers.tfrecord.framing import HEADER_BYTES, OVERHEAD_BYTES, is_header
from shardwright.errors import BadRecord
from shardwright.storage.base import disk_errors

_KAGGLE_NAME = re.compile(r"\d-([1-9]\d*)\.tfrec$")
# Below this size, a request for each header costs more than reading the records.
_SMALL_RECORD, _BLOCK = 4096, 1 << 20
_READS = 4


def of(path: str) -> Sequence[int]:
    store = storage.at(path)
    size = store.size(path)
    if found := _indexed(path, size):
        return found
    if store.slow:
        return _walk(path, size, lambda at, length: store.read_range(path, at, length))
    with disk_errors(path), store.open(path) as buffered:
        file = getattr(buffered, "raw", buffered)  # A buffer would be filled at each header.

        def read(at: int, length: int) -> bytes:
            file.seek(at)
            return bytes(file.read(length))

        return _walk(path, size, read)


def stated_count(path: str) -> int | None:
    """Returns the number of records from an index, or from the file's name.

    A name such as Kaggle's `train00-1338.tfrec` counts only if the size agrees.
    """
    store = storage.at(path)
    if found := _indexed(path, size := store.size(path)):
        return len(found) - 1
    named = _KAGGLE_NAME.search(path)
    if named and is_header(header := store.read_range(path, 0, HEADER_BYTES)):
        estimate = size / (int.from_bytes(header[:8], "little") + OVERHEAD_BYTES)
        return (
            int(named[1]) if int(named[1]) > 20 and 1 / 3 < estimate / int(named[1]) < 3 else None
        )
    return None


def _indexed(path: str, size: int) -> Sequence[int] | None:
    folder, name = posixpath.split(path)
    stem = re.sub(r"\.tfrec[a-z]*", "", name)
    for index in (f"{folder}/index/{stem}.idx", f"{folder}/{stem}.idx", f"{path}.idx"):
        with contextlib.suppress(storage.Missing, ValueError, OverflowError):
            numbers = array.array("q", map(int, storage.read(index).split()))
            found = array.array("q", itertools.accumulate(numbers[1::2], initial=0))
            if found[:-1] == numbers[::2] and found[-1] == size:
                return found
    return None


def _walk(path: str, size: int, read: Callable[[int, int], bytes]) -> Sequence[int]:
    found, block, start, length = array.array("q", [0]), b"", 0, _SMALL_RECORD
    while (at := found[-1]) < size:
        for _ in range(_READS):
            if is_header(header := block[at - start : at - start + HEADER_BYTES]):
                break
            block, start = read(at, _BLOCK if length < _SMALL_RECORD else HEADER_BYTES), at
        else:
            raise BadRecord(f"{path}: the header at offset {at} is damaged or cut", "corrupt")
        length = int.from_bytes(header[:8], "little")
        if at + length + OVERHEAD_BYTES > size:
            raise BadRecord(
                f"{path}: the file is cut inside the record at offset {at}", "truncated"
            )
        found.append(at + length + OVERHEAD_BYTES)
    return found
