"""An archive as a folder. A member is read in place, with one ranged read."""

import bisect
import contextlib
import functools
import io
import tempfile
import threading
import zlib
from collections.abc import Iterator
from typing import IO

from shardwright import storage
from shardwright.errors import FileChanged, StorageError
from shardwright.runtime import limits, memory
from shardwright.storage.archives import unpacking, zip_file
from shardwright.storage.archives.members import ArchiveMember, Kind, Members, Write, member_name
from shardwright.storage.base import (
    Missing,
    Store,
    TooLarge,
    Unreadable,
    disk_errors,
    open_in_parts,
)

_BLOCK = 64 << 20
_FIRST_BLOCK = 1 << 18  # For a member's first bytes. It covers the longest zip header.
_READS = 5


class ArchiveStore(Store):
    def __init__(self, holder: Store, path: str, etag: str, kind: Kind) -> None:
        self._holder, self._path, self.version, self._kind = holder, path, etag, kind
        self._lock, self._opened = threading.Lock(), list[tuple[str, Members]]()
        vars(self).update(slow=holder.slow, shared=holder.shared)

    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        if path == self._path:
            return self._holder.read(path, limit)
        member = self._member(path)
        if member.size > (limit := limit or limits.INFLATED_BYTES):
            raise TooLarge(f"{path} is larger than {limit:,} bytes")
        memory.reserve(member.size)
        self._copy(path, member, buffer := io.BytesIO())
        return buffer.getvalue(), self._etag(member)

    def open(self, path: str) -> IO[bytes]:
        if path == self._path:
            return self._holder.open(path)
        member = self._member(path)
        if member.size > limits.INFLATED_BYTES + limits.INFLATION * member.length:
            raise TooLarge(f"{path} would inflate to {member.size:,} bytes. Unpack it yourself.")
        with disk_errors(tempfile.gettempdir()):
            file = tempfile.TemporaryFile() if member.size > 1 << 20 else io.BytesIO()  # noqa: SIM115
            self._copy(path, member, file)
            file.seek(0)
        return file

    def read_range(self, path: str, start: int, length: int) -> bytes:
        if path == self._path:
            return self._holder.read_range(path, start, length)
        member = self._member(path)
        if member.size <= _FIRST_BLOCK:
            return self.read(path)[0][start : start + length]
        if member.method == "plain":
            length = min(length, member.size - start)
            return self._range(member.offset + start, length) if length > 0 else b""
        data = b""
        with contextlib.suppress(ValueError):  # Reading it whole will say what is wrong.
            for block in self._content(member, _FIRST_BLOCK):
                data, start = data + block[start:], max(0, start - len(block))
                if len(data) >= length:
                    break
        return data[:length]

    def replaced_names(self) -> list[str]:
        return [name for name, member in self._index()[1].items() if member.replaces]

    def has_ranges(self, path: str) -> bool:
        if path == self._path:
            return self._holder.has_ranges(path)
        return self._member(path).method == "plain"

    def size(self, path: str) -> int:
        return self._holder.size(path) if path == self._path else self._member(path).size

    def etag(self, path: str) -> str | None:
        if path == self._path or not self._kind.is_folder:
            return self.version
        member = self._index()[1].get(self._name(path))
        return self._etag(member) if member else None

    def is_folder(self, path: str) -> bool:
        return self._kind.is_folder and (path == self._path or any(self.walk(path)))

    def walk(self, folder: str) -> Iterator[str]:
        start, names = self._start(folder), self._names
        for at in range(bisect.bisect_left(names, start), len(names)):
            if not names[at].startswith(start):
                return
            yield names[at][len(start) :]

    def children(self, folder: str) -> list[str]:
        start, names, found = self._start(folder), self._names, []
        at = bisect.bisect_left(names, start)
        while at < len(names) and names[at].startswith(start):
            name, slash, _ = names[at][len(start) :].partition("/")
            found.append(name + slash)
            # "0" follows "/", so this steps over all that lies in a folder.
            at = bisect.bisect_left(names, f"{start}{name}0", at) if slash else at + 1
        return found

    @functools.cached_property
    def _names(self) -> list[str]:
        return sorted(self._index()[1])

    def _name(self, path: str) -> str:
        name = path[len(self._path) + 1 :]
        plain = "./" not in name and "//" not in name and not name.endswith(("/", "."))
        return name if plain else member_name(storage.normal(name))

    def _start(self, folder: str) -> str:
        return f"{name}/" if (name := self._name(folder)) else ""

    def _etag(self, member: ArchiveMember) -> str:
        by_content = member.crc is not None and self._kind.is_folder
        return f"{member.size}:{member.crc}" if by_content else self.version

    def _member(self, path: str) -> ArchiveMember:
        member = self._index()[1].get(self._name(path))
        if member is None:
            raise Missing(
                f"{path} does not exist" if self._kind.is_folder else f"{path} is an empty cell"
            )
        if member.problem:
            raise Unreadable(f"{path} {member.problem}.")
        return member

    def _index(self) -> tuple[str, Members]:
        with self._lock:
            if not self._opened:
                self._opened.append(self._read_index())
            return self._opened[0]

    def _read_index(self) -> tuple[str, Members]:
        kind, holder, path = self._kind, self._holder, self._path
        in_place = holder.has_ranges(path)
        if kind.scan and not (kind.index and in_place and not holder.slow):
            copies = kind.scan_copies or not in_place
            return unpacking.scanned(holder, path, self.version, kind.scan, copies)
        assert kind.index
        if not in_place:
            return unpacking.scanned(holder, path, self.version, self._copy_and_index, True)
        with disk_errors(path), open_in_parts(holder, path) as file:
            return path, kind.index(path, file)

    def _copy_and_index(self, path: str, file: IO[bytes], write: Write) -> Members:
        assert self._kind.index
        while block := file.read(1 << 20):
            write(block)
        return self._kind.index(path, file)

    def _range(self, start: int, length: int) -> bytes:
        for _ in range(2):
            data = self._index()[0]
            with contextlib.suppress(Missing):
                store = self._holder if data == self._path else storage.at(data)
                return store.read_range(data, start, length)
            if data == self._path:
                break
            with self._lock:
                self._opened.clear()  # A job that finished has removed the copy.
        raise self._changed()

    def _content(self, member: ArchiveMember, step: int) -> Iterator[bytes]:
        end = member.offset + member.length
        blocks = (self._range(at, min(step, end - at)) for at in range(member.offset, end, step))
        return zip_file.content(member, blocks) if member.method == "zip" else blocks

    def _copy(self, path: str, member: ArchiveMember, file: IO[bytes]) -> None:
        """The same fault at every read is the archive's. Otherwise it was the line's."""
        faults = set()
        for _ in range(_READS):
            file.seek(0)
            file.truncate()
            crc, why = 0, "its CRC does not match"
            try:
                for block in self._content(member, _BLOCK):
                    file.write(block)
                    crc = crc if member.crc is None else zlib.crc32(block, crc)
                if file.tell() == member.size and member.crc in (None, crc):
                    return
            except ValueError as error:
                why = str(error)
            faults.add((crc, why))
        if (
            self._holder.etag(self._path) != self.version
            or len(faults) > 1
            or member.method != "zip"
        ):
            raise self._changed()
        raise Unreadable(f"{path} is damaged in the zip: {why}. Download the zip again.")

    def _changed(self) -> StorageError:
        return FileChanged(f"{self._path} changed while it was being read. Run the command again.")
