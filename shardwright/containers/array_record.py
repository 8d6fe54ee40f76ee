"""ArrayRecord files of `tf.train.Example`s, as Grain and TFDS read them."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from shardwright import storage
from shardwright.containers.base import (
    Column,
    Compression,
    Container,
    FeatureLists,
    Record,
    RecordWriter,
    Write,
)
from shardwright.containers.fields import Field, Fields
from shardwright.containers.tfrecord import example
from shardwright.errors import BadRecord, StorageError, UsageError
from shardwright.storage.base import disk_errors

_MAGIC = bytes.fromhex("83af70d10d884a3f")
# A group is the unit that is read, and images do not compress.
_WRITING = "group_size:1,uncompressed"
_READING = "readahead_buffer_size:0,max_parallelism:0"


class ArrayRecord(Container):
    suffix = ".array_record"
    file_name = re.compile(r"\.array_?record(-\d+-of-\d+)?$")
    holds_examples = True
    library = "array-record"

    def recognises(self, path: str) -> bool:
        return storage.at(path).read_range(path, 0, len(_MAGIC)) == _MAGIC

    def check(self, columns: Sequence[Column]) -> None:
        _library()

    def serialize(self, fields: Iterable[tuple[str, Field]]) -> bytes:
        return example.serialize(fields)

    def parse(self, payload: bytes) -> Fields:
        return example.parse(payload)

    def examine(self, payload: bytes) -> tuple[Fields, FeatureLists | None]:
        return example.parse_any(payload)

    def writer(self, write: Write, compression: Compression) -> RecordWriter:
        return _Writer(write)

    def read(self, file: IO[bytes], skip: int = 0) -> Iterator[Record]:
        with _on_disk(file) as path, contextlib.closing(_Reader(path)) as reader:
            yield from (Record(at, 0, reader.read(at)) for at in range(skip, reader.count))

    def has_places(self, path: str) -> bool:
        return os.path.isfile(path)

    def places(self, path: str) -> Sequence[int]:
        return range(_opened(path).count + 1)

    def read_at(self, path: str, start: int, end: int) -> bytes:
        return _opened(path).read(start)


def _library() -> Any:
    try:
        from array_record.python import array_record_module
    except ImportError:
        raise UsageError(
            "ArrayRecord needs its library. Install it: pip install array-record"
        ) from None
    return array_record_module


class _Writer:
    """The library writes only to a path on this machine, so the shard is copied from there."""

    def __init__(self, write: Write) -> None:
        with disk_errors(tempfile.gettempdir()):
            self._file = tempfile.NamedTemporaryFile(prefix="shardwright-")  # noqa: SIM115
        self._write, self._writer = write, _library().ArrayRecordWriter(self._file.name, _WRITING)

    def add(self, payload: bytes) -> int:
        self._call(self._writer.write, payload)
        return len(payload)

    def close(self) -> None:
        with self._file:
            self._call(self._writer.close)
            while block := self._file.read(1 << 20):
                self._write(block)

    def _call(self, method: Any, *arguments: bytes) -> None:
        try:
            method(*arguments)
        except RuntimeError as error:
            raise StorageError(
                f"{self._file.name}: {error}. Is that disk full? TMPDIR chooses another."
            ) from error


class _Reader:
    def __init__(self, path: str) -> None:
        self._reader = _library().ArrayRecordReader(path, _READING, file_reader_buffer_size=1 << 15)
        if not self._reader.ok():
            raise BadRecord(
                "it is truncated, damaged at either end, or not an ArrayRecord file", "corrupt"
            )
        self.count: int = self._reader.num_records()

    def read(self, number: int) -> bytes:
        try:
            return bytes(self._reader.read([number])[0])
        except (RuntimeError, ValueError, IndexError) as error:
            raise BadRecord(
                f"record {number}: {str(error).partition(';')[0]}", "corrupt"
            ) from error

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # It repeats the error of a read.
            self._reader.close()


def _opened(path: str) -> _Reader:
    return _kept_open(path, storage.at(path).etag(path), os.getpid())


@functools.lru_cache(256)
def _kept_open(path: str, _etag: str | None, _pid: int) -> _Reader:
    return _Reader(path)


@contextlib.contextmanager
def _on_disk(file: IO[bytes]) -> Iterator[str]:
    if (
        isinstance(name := getattr(file, "name", None), str)
        and os.path.isabs(name)
        and os.path.isfile(name)
    ):
        yield name
        return
    with (
        disk_errors(tempfile.gettempdir()),
        tempfile.NamedTemporaryFile(prefix="shardwright-") as copy,
    ):
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name
