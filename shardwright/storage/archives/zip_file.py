"""Zip: the directory at its end says where each member lies."""

import bz2
import contextlib
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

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
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)
_BLOCK = 8 << 20


def _index(path: str, file: IO[bytes]) -> Members:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise DataError(f"{path} is cut short, or no zip ({error}). Download it again.") from error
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
        if entry.filename.endswith(("/", "\\")) or not (name := _name(entry)):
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


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF_8:  # macOS and Linux write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return member_name(name)


def content(member: ArchiveMember, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The member's bytes, from those that start at its header. Damage raises `ValueError`."""
    packed = _after_header(member, iter(blocks))
    if member.compression == zipfile.ZIP_STORED:
        yield from packed
        return
    is_deflate, left = member.compression == zipfile.ZIP_DEFLATED, member.size
    inflater: Any = zlib.decompressobj(-zlib.MAX_WBITS) if is_deflate else bz2.BZ2Decompressor()
    try:
        for block in packed:
            while not inflater.eof and (data := inflater.decompress(block, min(_BLOCK, left + 1))):
                if (left := left - len(data)) < 0:
                    raise ValueError("it inflates past its stated size")
                yield data
                block = inflater.unconsumed_tail if is_deflate else b""
    except (zlib.error, OSError) as error:
        raise ValueError(error) from error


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
