"""What an earlier version of a dataset knows of a row."""

import msgspec

from shardwright.dataset.traces import Trace
from shardwright.errors import ListKind
from shardwright.manifest.rows import Row


class Earlier(msgspec.Struct, frozen=True):
    """A finished dataset, as the launcher found it."""

    folder: str
    seal: tuple[str, str]
    rows: int
    run: str | None
    """The run whose ledgers are whole. None where there is none."""
    is_base: bool = False
    is_draft: bool = False
    """This job's own first pass, made to find the copies."""
    alike: bool = False
    """Its pixels were made as this job makes them."""


class Origin(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Digests of a row's files. An address on the web stands for its content."""

    stamps: bytes
    """Of their paths and stamps, which takes no reading."""
    pictures: bytes
    others: bytes


class Entry(msgspec.Struct, array_like=True, gc=False):
    """A line of a ledger: where a row came from, and where its samples lie."""

    trace: Trace
    origin: Origin | None = None
    check: bytes = b""
    """A digest of the keys that were made from the files."""
    shapes: list[tuple[int, int, int]] = []
    """The width, height and orientation of each source image, which boxes need."""
    remarks: list[str] = []
    row: int = 0
    first: int = 0
    samples: int = 0
    offset: int = 0
    length: int = 0
    verdict: tuple[bytes, ListKind, str, str] | None = None
    """Of a download that gave no sample: a digest of its row, and why."""
    tiles: tuple[int, int | None] | None = None
    """Of a run of tiles that are all there: the first and the end."""
    shard: tuple[int, int] = (0, 0)
    """Which of the earlier datasets, and which of its shards. It is filled in on reading."""
    paired: bool = False


class KnownRow(Row):
    was: Trace | None = None
    """The same row in the version that this one follows."""
    twin_split: str = ""
    """Where that version has the row's picture, if that is not in `was`."""
    origin: Origin | None = None
    stamps: list[str | None] = []
    copy: Entry | None = None
    """Made from the same files, so that nothing need be decoded or downloaded."""
    runs: list[Entry] = []
    """The same for a row of tiles, until it is cut into runs."""

    def plain(self) -> Row:
        return Row(*msgspec.structs.astuple(self)[:_OWN_FIELDS])

    @classmethod
    def of(cls, row: Row) -> "KnownRow":
        return cls(*msgspec.structs.astuple(row))


_OWN_FIELDS = len(Row.__struct_fields__)
