"""Tar, plain or compressed. It has no directory, so its headers are walked once."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from shardwright.errors import DataError
from shardwright.runtime import limits
from shardwright.storage.archives.members import (
    ArchiveMember,
    Kind,
    Members,
    Write,
    follow_links,
    link_target,
    member_name,
)

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, ValueError)
_EXTENDED = (
    tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)  # fmt: skip
_BLOCK = 1 << 20


class _Watched:
    """Passes on what is read, and remembers where the last byte other than 0 was."""

    def __init__(self, file: IO[bytes], write: Write, start: int = 0) -> None:
        self._file, self._write, self._at, self._filled = file, write, start, start

    def read(self, size: int) -> bytes:
        try:
            block = self._file.read(size)
        except OSError as error:
            if error.errno:
                raise
            raise ValueError(error) from error  # How bz2 reports damage.
        self._write(block)
        self._filled = self._at + kept if (kept := len(block.rstrip(b"\0"))) else self._filled
        self._at += len(block)
        return block

    def require_end(self, offset: int) -> None:
        """tarfile takes a cut or damaged header for the end of the archive."""
        while self.read(_BLOCK):
            pass
        if self._filled > offset or self._at < offset + tarfile.BLOCKSIZE:
            raise ValueError(
                f"its members stop at byte {offset:,}, with no proper end, or another tar follows"
            )


class _TooLarge(Exception):
    """A member's headers are past the limits."""


class _Header(tarfile.TarInfo):
    """tarfile reads a long name whole, and calls itself for each further header of a member."""

    def _proc_member(self, tar: Any) -> Any:
        """Checks a header against the limits. tarfile asks subclasses to override this method."""
        tar.headers_open = getattr(tar, "headers_open", 0) + 1
        is_long = self.type in _EXTENDED and self.size > limits.TAR_HEADER_MB << 20
        if is_long or tar.headers_open > limits.TAR_HEADERS_A_MEMBER:
            raise _TooLarge
        try:
            return super()._proc_member(tar)  # type: ignore[misc]
        finally:
            tar.headers_open -= 1


def _index(path: str, file: IO[bytes]) -> Members:
    if file.read(4).startswith((b"\x1f\x8b", b"BZh9", b"\xfd7z")):
        raise DataError(f"{path} is compressed. Rename it to end in .tar.gz, .tar.bz2 or .tar.xz.")
    file.seek(0)

    def walk() -> Members:
        with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header) as tar:
            members = _members(tar, with_crcs=False)
            _Watched(file, len, file.seek(tar.offset)).require_end(tar.offset)
        return members

    return _explained(path, walk)


def _scan(path: str, file: IO[bytes], write: Write) -> Members:
    opener = None if path.lower().endswith(".tar") else _OPENERS.get(file.read(2))
    file.seek(0)
    stream: Any = _Watched(opener(file) if opener else file, write)

    def walk() -> Members:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, tarinfo=_Header) as tar:
            members = _members(tar, with_crcs=True)
            stream.require_end(tar.offset)
        return members

    return _explained(path, walk)


def _explained(path: str, walk: Callable[[], Members]) -> Members:
    try:
        return walk()
    except _TooLarge:
        raise DataError(
            f"{path} has a member with over {limits.TAR_HEADERS_A_MEMBER} headers, with one of "
            f"over {limits.TAR_HEADER_MB} MB, or with a name of over "
            f"{limits.TAR_NAME_CHARACTERS:,} characters. No tool writes that, so get it again."
        ) from None
    except _DAMAGE as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Download it again.") from error


def _members(tar: tarfile.TarFile, *, with_crcs: bool) -> Members:
    """A later member replaces an earlier one of its name, as it does in unpacking."""
    members, links = Members(), dict[str, str]()
    while entry := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]
        if max(len(entry.name), len(entry.linkname)) > limits.TAR_NAME_CHARACTERS:
            raise _TooLarge
        name = member_name(entry.name)
        if entry.islnk() or entry.issym():
            links[name] = link_target(name if entry.issym() else "", entry.linkname)
        elif entry.issparse():
            members[name] = ArchiveMember(0, 0, 0, problem="is stored sparsely. Unpack the tar")
        elif entry.isreg():
            crc = _crc(tar.extractfile(entry)) if with_crcs else None
            members[name] = ArchiveMember(
                entry.offset_data, entry.size, entry.size, crc, replaces=name in members
            )
    return follow_links(members, links)


def _crc(file: IO[bytes] | None) -> int:
    crc = 0
    while file and (block := file.read(_BLOCK)):
        crc = zlib.crc32(block, crc)
    return crc


PLAIN = Kind(r"tar", _index, _scan, scan_copies=False)
COMPRESSED = Kind(r"(?:tar\.(?:gz|bz2|xz)|tgz|tbz2|txz)", None, _scan)
