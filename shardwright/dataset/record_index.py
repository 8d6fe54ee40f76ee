"""`records.index`: where each record lies, its checksum, and each sample's class.

With it a reader fetches any run of records in one request, knows that they are of the version that
`dataset.json` describes, and balances classes without reading a record. The shards have a section
each, in the order of `dataset.json`, whose length follows from their counts.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np

from shardwright.containers import CONTAINERS
from shardwright.dataset.metadata import ShardEntry
from shardwright.runtime.dtypes import Array

FILE_NAME = "records.index"
NO_LABEL, OTHER_LABELS = -1, -2
"""The classes of a sample without a label, and of one whose labels must be read from its record."""

_HEAD = struct.Struct("<QII")  # The shard's size and CRC32C, and the CRC32C of what follows.


class ShardIndex(NamedTuple):
    starts: Array
    """The offset of each record, and then the shard's size."""
    checksums: Array
    classes: Array


def has_places(format: str, compression: str | None) -> bool:
    """True for shards in which a record can be read by its offset."""
    return CONTAINERS[format].has_offsets and compression == "none"


def class_of(labels: Sequence[int]) -> int:
    if not labels:
        return NO_LABEL
    return labels[0] if len(labels) == 1 and 0 <= labels[0] < 2**31 else OTHER_LABELS


def section_size(entry: ShardEntry, *, with_places: bool) -> int:
    return _HEAD.size + 4 * entry.samples + (8 * entry.records if with_places else 0)


def pack(
    entry: ShardEntry, classes: Sequence[int], lengths: Sequence[int], checksums: Sequence[int]
) -> bytes:
    """`lengths` and `checksums` are empty for a shard that has no places."""
    arrays = np.array(classes, "<i4"), np.array(lengths, "<u4"), np.array(checksums, "<u4")
    body = b"".join(one.tobytes() for one in arrays)
    return _HEAD.pack(*entry.checksum, google_crc32c.value(body)) + body


def unpack(section: bytes, entry: ShardEntry) -> ShardIndex | None:
    """Returns None if the section is damaged, or is that of another shard."""
    head, body = section[: _HEAD.size], section[_HEAD.size :]
    if head != _HEAD.pack(*entry.checksum, google_crc32c.value(body)):
        return None
    lengths, checksums = np.frombuffer(body, "<u4")[entry.samples :].reshape(2, -1)
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return ShardIndex(starts, checksums, np.frombuffer(body, "<i4", entry.samples))
