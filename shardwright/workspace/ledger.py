"""A shard's ledger: for each row, digests of its files and the place of its samples.

It lies in the working folder and is only ever a short cut. Nothing is copied on its word alone.
Its entries are stored as arrays, so a new field goes last.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from shardwright.dataset.digests import SampleDigest
from shardwright.errors import ListKind
from shardwright.features.base import Shape


class SourceDigest(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Digests of a row's files. An address on the web stands for its content."""

    etags: bytes
    """A digest of their paths and etags, which takes no reading."""
    pictures: bytes
    others: bytes
    original: bytes = b""
    """Set for a record, by the file that it was made from, and for a part of a file."""

    @property
    def identity(self) -> bytes:
        """The digest that identical pictures share."""
        return self.original or self.pictures


class FailedDownload(NamedTuple):
    inputs: bytes
    """A digest of all else that the failure may rest on."""
    kind: ListKind
    reason: str
    detail: str


class LedgerEntry(msgspec.Struct, array_like=True, gc=False):
    """The source of a row, or of one range of its units, and the place of its samples."""

    sample: SampleDigest
    source: SourceDigest | None = None
    cached_keys: bytes = b""
    """A digest of the keys that were made from the files, to check them when they are reused."""
    shapes: list[Shape] = []
    warning_codes: tuple[str, ...] = ()
    row: int = 0
    first: int = 0
    """The number of its first sample in the shard."""
    samples: int = 0
    offset: int = 0
    length: int = 0
    failure: FailedDownload | None = None
    units: tuple[int, int | None] | None = None
    """The first of its units, and the end."""
    shard: tuple[int, int] = (0, 0)
    """The number of a previous version, and of one of its shards. It is filled in on reading."""
    paired: bool = False
    """Set while rows are matched: it has its row, or another range of that row stands for it."""
    mask_values: tuple[int, ...] = ()
    boxes: int = 0
    units_left_out: int = 0
    is_blank: bool = False
    group_key: int = 0
    losses: tuple[str, ...] = ()

    @property
    def version(self) -> int:
        """The number of its dataset in `job.previous`, where 0 is the one that the job follows."""
        return self.shard[0]


Ledger = list[LedgerEntry | None]
"""The entries of a shard's rows, in order. None is a row that was left out and is tried again."""

_DECODER = msgspec.msgpack.Decoder(Ledger)


def pack(entries: Iterable[LedgerEntry | None]) -> bytes:
    return msgspec.msgpack.encode(list(entries))


def unpack(packed: bytes) -> Ledger:
    return _DECODER.decode(packed)


def dumps(ledger: Ledger) -> bytes:
    return zlib.compress(pack(ledger), 1)


def loads(data: bytes) -> Ledger:
    return unpack(zlib.decompress(data))


def place(ledger: Ledger, lengths: list[int]) -> None:
    """Fills in where each entry's samples lie, given the lengths of the shard's records."""
    first = offset = 0
    for entry in filter(None, ledger):
        entry.first, entry.offset = first, offset
        entry.length = sum(lengths[first : first + entry.samples])
        first, offset = first + entry.samples, offset + entry.length
