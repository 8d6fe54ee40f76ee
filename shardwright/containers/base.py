"""The interface of a file format for shards."""

import abc
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, ClassVar, Literal, NamedTuple, Protocol

import google_crc32c

from shardwright import storage
from shardwright.containers.fields import Field, Fields, Kind
from shardwright.errors import BadRecord

Compression = Literal["none", "gzip", "zlib"]
FeatureLists = dict[str, list[Field]]
Write = Callable[[bytes], object]


class Record(NamedTuple):
    number: int
    offset: int
    payload: bytes

    def where(self) -> str:
        return f"record {self.number} at offset {self.offset}"


class Pointer(NamedTuple):
    """The place of a record, so that a row can stand for it without holding its pixels."""

    format: str
    path: str
    number: int
    offset: int
    length: int
    crc: int
    """Ties the row, and so its shard's receipt, to the record's content."""
    compressed: bool

    def checked(self, record: Record) -> bytes:
        if google_crc32c.value(record.payload) != self.crc:
            raise BadRecord(f"{self.path} changed at offset {self.offset} while it was being read.")
        return record.payload


class Column(NamedTuple):
    """The description of a key, for a format that lays samples out by what they hold."""

    key: str
    kind: Kind
    is_single: bool
    holds: Literal["image", "mask", "label", "array", "caption", "text", "other"]
    encoding: str = ""
    dtype: str | None = None
    shape: Sequence[int] = ()
    names: Sequence[str] = ()
    """The names of a label's classes, in the order of their numbers."""
    is_optional: bool = False


class RecordWriter(Protocol):
    def add(self, payload: bytes) -> int:
        """Returns how many bytes the record takes before compression."""

    def close(self) -> None: ...


class Container(abc.ABC):
    suffix: ClassVar[str]
    file_name: ClassVar[re.Pattern[str]]
    """Finds its files in a folder."""
    folder: ClassVar[str] = ""
    """The folder in which the format's readers expect the shards."""
    has_columns: ClassVar[bool] = False
    """True if its writer must be `described`. Other people's such files are read as manifests."""
    has_offsets: ClassVar[bool] = False
    """Plain files can be compressed, indexed, and read from any record's offset."""
    holds_examples: ClassVar[bool] = False
    """A payload is a serialized `tf.train.Example`."""
    library: ClassVar[str] = ""
    """The package whose version decides the bytes."""

    @abc.abstractmethod
    def recognises(self, path: str) -> bool:
        """Judges by the file's first bytes."""

    @abc.abstractmethod
    def serialize(self, fields: Iterable[tuple[str, Field]]) -> bytes:
        """A record's payload. Equal fields give equal bytes."""

    @abc.abstractmethod
    def parse(self, payload: bytes) -> Fields:
        """Raises `BadRecord`."""

    @abc.abstractmethod
    def writer(self, write: Write, compression: Compression) -> RecordWriter: ...

    @abc.abstractmethod
    def read(self, file: IO[bytes], skip: int = 0) -> Iterator[Record]:
        """The records after the first `skip`. Damage raises `BadRecord`."""

    def check(self, columns: Sequence[Column]) -> None:
        """Raises `ValueError` with what it cannot hold."""
        return

    def described(self, columns: Sequence[Column], shard: str) -> "Container":
        """Returns the container, set up to write these columns into the shard that is so named."""
        return self

    def label_names(self, path: str, key: str) -> Sequence[str]:
        """Returns the labels' names in the order of their numbers, if the file states them."""
        return ()

    def compression(self, path: str) -> Compression:
        return "none"

    def examine(self, payload: bytes) -> tuple[Fields, FeatureLists | None]:
        """Parses a payload that may be anything, and returns a sequence's lists too."""
        return self.parse(payload), None

    def find(self, pointer: Pointer) -> Fields:
        return self.parse(pointer.checked(next(self.read_file(pointer.path, pointer.number))))

    def has_places(self, path: str) -> bool:
        """True if a record of this file can be read without those before it."""
        return False

    def places(self, path: str) -> Sequence[int]:
        """Returns where each record starts and the last ends, in a file that `has_places`."""
        raise NotImplementedError

    def stated_count(self, path: str) -> int | None:
        """Returns the number of records, if that is known without walking the file."""
        return None

    def read_at(self, path: str, start: int, end: int) -> bytes:
        """The checked payload between two of its `places`."""
        raise NotImplementedError

    def parse_strictly(self, payload: bytes) -> Fields:
        fields, lists = self.examine(payload)
        if lists is not None:
            raise BadRecord("it is a SequenceExample, not an Example", "sequence_example")
        return fields

    def read_file(
        self, path: str, skip: int = 0, check: Callable[[IO[bytes]], None] | None = None
    ) -> Iterator[Record]:
        with storage.at(path).open(path) as file:
            if check:
                check(file)
            try:
                yield from self.read(file, skip)
            except BadRecord as error:
                raise BadRecord(f"{path}: {error}", error.reason) from error


def index_file(lengths: list[int]) -> bytes:
    """`offset length` for each record, as DALI reads it."""
    return "".join(
        map("{} {}\n".format, itertools.accumulate(lengths, initial=0), lengths)
    ).encode()
