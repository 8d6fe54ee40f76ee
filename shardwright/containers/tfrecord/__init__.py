"""TFRecord files of `tf.train.Example`s, without TensorFlow."""

import contextlib
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from shardwright import storage
from shardwright.containers.base import (
    Compression,
    Container,
    FeatureLists,
    Pointer,
    Record,
    RecordWriter,
    Write,
)
from shardwright.containers.fields import Field, Fields
from shardwright.containers.tfrecord import example, framing, places
from shardwright.errors import BadRecord

_READS = 4


def _write_framed(file: Any, payload: bytes) -> None:
    file.write(framing.frame(payload))


@dataclass(frozen=True)
class TFRecord(Container):
    suffix = ".tfrecord"
    has_offsets = holds_examples = True
    file_name = re.compile(
        r"(\.tfrec\w*|\.records?|-\d{5}-of-\d{5})(-\d+-of-\d+)?(\.gz|\.zlib|\.zz)?$"
    )

    write_record: Callable[[Any, bytes], None] = _write_framed
    """Frames a payload into a file. In a pipeline, Beam's sink does that."""

    def recognises(self, path: str) -> bool:
        try:
            stream = framing.plain_stream(_start_of(path))
            return framing.is_header(stream.read(framing.HEADER_BYTES))
        except (zlib.error, EOFError):
            return False

    def serialize(self, fields: Iterable[tuple[str, Field]]) -> bytes:
        return example.serialize(fields)

    def parse(self, payload: bytes) -> Fields:
        return example.parse(payload)

    def examine(self, payload: bytes) -> tuple[Fields, FeatureLists | None]:
        return example.parse_any(payload)

    def writer(self, write: Write, compression: Compression) -> RecordWriter:
        return _Writer(self, write, compression)

    def read(self, file: IO[bytes], skip: int = 0) -> Iterator[Record]:
        return framing.read_stream(framing.plain_stream(file), skip)

    def compression(self, path: str) -> Compression:
        return framing.detect_compression(_start_of(path))

    def find(self, pointer: Pointer) -> Fields:
        if pointer.compressed:
            return super().find(pointer)
        path, length = pointer.path, pointer.length + framing.OVERHEAD_BYTES
        for _ in range(_READS):  # A ranged read has no checksum but the record's own.
            data = storage.at(path).read_range(path, pointer.offset, length)
            with contextlib.suppress(BadRecord, StopIteration):
                return self.parse(pointer.checked(next(framing.read_stream(io.BytesIO(data)))))
        raise BadRecord(f"{path} changed at offset {pointer.offset} while it was being read.")

    def has_places(self, path: str) -> bool:
        return self.compression(path) == "none"

    def places(self, path: str) -> Sequence[int]:
        return places.of(path)

    def stated_count(self, path: str) -> int | None:
        return places.stated_count(path)

    def read_at(self, path: str, start: int, end: int) -> bytes:
        store = storage.at(path)
        for _ in range(_READS if store.slow else 1):
            if (payload := framing.unframe(store.read_range(path, start, end - start))) is not None:
                return payload
        message = f"{path}: the record at offset {start} is damaged. Run `shardwright validate`."
        raise BadRecord(message, "corrupt")


class _Writer:
    def __init__(self, container: TFRecord, write: Write, compression: Compression) -> None:
        self._container, self._write = container, write
        # zlib's own gzip header holds no time, unlike the gzip module's.
        bits = framing.WINDOW_BITS.get(compression)
        self._deflate = zlib.compressobj(wbits=bits) if bits else None

    def add(self, payload: bytes) -> int:
        self._container.write_record(self, payload)
        return len(payload) + framing.OVERHEAD_BYTES

    def write(self, data: bytes) -> None:
        self._write(self._deflate.compress(data) if self._deflate else data)

    def close(self) -> None:
        if self._deflate:
            self._write(self._deflate.flush())


def _start_of(path: str) -> IO[bytes]:
    return io.BytesIO(storage.at(path).read_range(path, 0, 4096))
