"""The framing of TFRecord files. Every cut and every flipped bit is an error that says where."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c

from shardwright.containers.base import Compression, Record
from shardwright.errors import BadRecord
from shardwright.runtime import limits

WINDOW_BITS = {"gzip": 31, "zlib": 15}
HEADER_BYTES = 12
OVERHEAD_BYTES = 16
_BLOCK = 1 << 24


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, masked_crc(length), payload, masked_crc(payload)])


def unframe(data: bytes) -> bytes | None:
    """The payload, if `data` is exactly one valid record."""
    payload = data[HEADER_BYTES:-4]
    valid = is_header(data[:HEADER_BYTES]) and int.from_bytes(data[:8], "little") == len(payload)
    return payload if valid and masked_crc(payload) == data[-4:] else None


def detect_compression(file: IO[bytes]) -> Compression:
    """Trusts the length's checksum over magic bytes, which a plain file can start with."""
    head = file.read(HEADER_BYTES)
    file.seek(0)
    if is_header(head) or len(head) < 2:
        return "none"
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    is_zlib = head[0] & 0x8F == 0x08 and int.from_bytes(head[:2], "big") % 31 == 0
    return "zlib" if is_zlib else "none"


def plain_stream(file: IO[bytes], compression: Compression | None = None) -> IO[bytes]:
    compression = compression or detect_compression(file)
    return file if compression == "none" else io.BufferedReader(_Inflater(file, compression))


def read_stream(stream: IO[bytes], skip: int = 0) -> Iterator[Record]:
    """Yields records with both checksums checked. The first `skip` are stepped over."""
    number = offset = 0
    try:
        while header := stream.read(HEADER_BYTES):
            length = _length(header, first=number == 0)
            if number < skip and stream.seekable():
                stream.seek(length + 4, io.SEEK_CUR)
            else:
                payload = _payload(stream, length)
                if number >= skip:
                    yield Record(number, offset, payload)
            number, offset = number + 1, offset + length + OVERHEAD_BYTES
    except (BadRecord, EOFError, zlib.error) as error:
        reason = getattr(error, "reason", "truncated" if isinstance(error, EOFError) else "corrupt")
        raise BadRecord(f"record {number} at offset {offset}: {error}", reason) from error


def is_header(header: bytes) -> bool:
    return masked_crc(header[:8]) == header[8:]


def _length(header: bytes, *, first: bool) -> int:
    if first and header.startswith(b"version http"):
        raise BadRecord("this is a Git LFS pointer; run `git lfs pull`", "not_tfrecord")
    if len(header) < HEADER_BYTES:
        raise BadRecord("the file is cut inside a record's header", "truncated")
    if not is_header(header):
        if first:
            raise BadRecord("not a TFRecord file, or its first bytes are damaged", "not_tfrecord")
        raise BadRecord("the length's checksum does not match", "corrupt")
    length = int.from_bytes(header[:8], "little")
    if length > limits.RECORD_BYTES:
        raise BadRecord(f"it claims {length:,} bytes, past the 2 GB limit", "too_large")
    return length


def _payload(stream: IO[bytes], length: int) -> bytes:
    # Read in blocks, so that memory follows the bytes that are there and not the claim.
    blocks, left = [], length
    while left and (block := stream.read(min(left, _BLOCK))):
        blocks.append(block)
        left -= len(block)
    crc = stream.read(4)
    if left or len(crc) < 4:
        raise BadRecord("the file is cut inside a record", "truncated")
    payload = b"".join(blocks)
    if masked_crc(payload) != crc:
        raise BadRecord("the payload's checksum does not match", "corrupt")
    return payload


class _Inflater(io.RawIOBase):
    """Streams gzip members or zlib data. The standard library has no reader for the latter."""

    def __init__(self, file: IO[bytes], compression: Compression) -> None:
        self._file, self._compression = file, compression
        self._inflate = zlib.decompressobj(WINDOW_BITS[compression])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        while True:
            ended = self._inflate.eof
            left = self._inflate.unused_data if ended else self._inflate.unconsumed_tail
            data = left or self._file.read(1 << 16)
            if ended:
                if not data:
                    return 0
                self._inflate = zlib.decompressobj(WINDOW_BITS[self._compression])
            if plain := self._inflate.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
            if not data and not self._inflate.eof:
                raise EOFError(f"the {self._compression} stream is cut before its end")
