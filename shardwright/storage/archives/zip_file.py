"""Zip: the directory at its end says where each member lies."""

import bz2
import contextlib
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from shardwright.errors import DataError, UsageError
from shardwright.storage.archives.members import (
    ArchiveMember,
    Kind,
    Members,
    follow_links,
    link_target,
    member_name,
)

_HEADER = struct.Struct("<4s22xHH")
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF_8 = 1, 1 << 11
_DEFLATE64, _DEFLATE64_STEP = 9, 4096
_BLOCK = 8 << 20


def _index(path: str, file: IO[bytes]) -> Members:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise DataError(
            f"{path} is cut short, or is not a zip ({error}). Download it again."
        ) from error
    entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    ends = [*(entry.header_offset for entry in entries[1:]), archive.start_dir]
    members, links = Members(), dict[str, str]()
    for entry, end in zip(entries, ends, strict=False):
        if entry.flag_bits & _ENCRYPTED:
            raise UsageError(
                f"{path} is encrypted. Unpack it with its password, and give the folder."
            )
        if entry.header_offset < 0:
            raise DataError(f"{path} lacks its beginning. Download it again, or join its parts.")
        if entry.filename.endswith(("/", "\\")) or not (name := _name(path, entry)):
            continue
        if (
            stat.S_ISLNK(entry.external_attr >> 16)
            and max(entry.compress_size, entry.file_size) < 4096
        ):
            with contextlib.suppress(zipfile.BadZipFile, NotImplementedError, zlib.error):
                links[name] = link_target(name, archive.read(entry).decode(errors="replace"))
                continue
        problem = ""
        if entry.compress_type not in _METHODS:
            method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
            problem = f"is packed with the method {method}, which is not supported. Unpack the zip"
        elif name in members and (members[name].problem or members[name].crc != entry.CRC):
            problem = "is in the zip twice, with different contents. Remove one"
        length = min(end - entry.header_offset, _LONGEST_HEADER + entry.compress_size)
        members[name] = ArchiveMember(
            entry.header_offset, length, entry.file_size, entry.CRC, "zip", entry.compress_type,
            entry.compress_size, problem,
        )  # fmt: skip
    return follow_links(members, links)


def _name(path: str, entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, and Windows its own code page."""
    from shardwright.storage.archives import unpacking  # It imports the stores.

    if entry.flag_bits & _UTF_8 or entry.filename.isascii():
        return member_name(entry.filename)
    written = entry.orig_filename.encode("cp437")
    try:
        return member_name(written.decode(unpacking.name_encoding))
    except UnicodeError:
        raise UsageError(
            f"{path} does not say how its names are encoded, such as {written!r}. Name the "
            "encoding, as in --text-encoding gbk for Chinese, --text-encoding cp932 for Japanese, "
            "or --text-encoding cp850 for Western European names."
        ) from None


def content(member: ArchiveMember, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The member's bytes, from those that start at its header. Damage raises `ValueError`."""
    parts, left = _METHODS[member.compression](_after_header(member, iter(blocks))), member.size
    try:
        for data in parts:
            if (left := left - len(data)) < 0:
                raise ValueError("it inflates past its stated size")
            yield data
    except (zlib.error, OSError) as error:
        raise ValueError(error) from error


def _deflate(packed: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for block in packed:
        while not inflater.eof and (data := inflater.decompress(block, _BLOCK)):
            yield data
            block = inflater.unconsumed_tail


def _bzip2(packed: Iterator[bytes]) -> Iterator[bytes]:
    inflater = bz2.BZ2Decompressor()
    for block in packed:
        while not inflater.eof and (data := inflater.decompress(block, _BLOCK)):
            yield data
            block = b""


def _deflate64(packed: Iterator[bytes]) -> Iterator[bytes]:
    """The library cannot limit what it returns, so it is given little at a time."""
    import inflate64

    inflater = inflate64.Inflater()
    for block in packed:
        for at in range(0, len(block), _DEFLATE64_STEP):
            if not inflater.eof:
                yield inflater.inflate(block[at : at + _DEFLATE64_STEP])


_METHODS: dict[int, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    zipfile.ZIP_STORED: iter,
    zipfile.ZIP_DEFLATED: _deflate,
    zipfile.ZIP_BZIP2: _bzip2,
    _DEFLATE64: _deflate64,
}


def _after_header(member: ArchiveMember, blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    if len(first) < _HEADER.size or not first.startswith(b"PK\3\4"):
        raise ValueError("its header is missing")
    start, left = _HEADER.size + sum(_HEADER.unpack_from(first)[1:]), member.packed_size
    block = first[start : start + left]
    while block:
        yield block
        left -= len(block)
        block = next(blocks, b"")[:left] if left else b""


KIND = Kind(r"zip", _index)
