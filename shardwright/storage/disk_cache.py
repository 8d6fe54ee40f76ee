"""A folder of bounded size for pieces of remote files, which a machine's processes share.

An epoch reads every piece once, so evicting the oldest would evict each just before its next use.
Instead the first pieces to arrive are *kept*. Later ones are *passing*: they stay in the rest of
the room for as long as it takes the other processes to read them too.
"""

import contextlib
import dataclasses
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from shardwright.errors import UsageError
from shardwright.storage.base import disk_errors

_KEPT, _PASSING, _LOCKS = "kept", "passing", "locks"
_KEPT_BYTES, _DRAFT = "kept-bytes", "draft"
_MOST_PASSING_BYTES = 2 << 30
_DOWNLOAD_LOCKS = 256
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_BINARY_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


@dataclasses.dataclass
class DiskCache:
    """A piece's name starts with the key of its file and a dot. It must change with the content."""

    folder: Path
    size: int
    own: frozenset[str] = frozenset()
    """The keys of the files that are being read. Other files' pieces give way to theirs."""
    keeps: bool = True
    opened_at: float = dataclasses.field(default_factory=time.time)
    _stale: list[Path] | None = None

    def open(self, name: str, download: Callable[[], IO[bytes]]) -> IO[bytes]:
        """Returns the piece. One process downloads it, and the others wait for that."""
        if file := self.find(name):
            return file
        with (
            disk_errors(str(self.folder)),
            self._lock(str(zlib.crc32(name.encode()) % _DOWNLOAD_LOCKS)),
        ):
            if file := self.find(name):
                return file
            file = download()
            with self._lock("room"):
                self._add(name, file)
            file.seek(0)
            return file

    def find(self, name: str) -> IO[bytes] | None:
        for kind in (_KEPT, _PASSING):
            with disk_errors(str(self.folder)), contextlib.suppress(FileNotFoundError):
                if kind == _KEPT:
                    os.utime(self.folder / kind / name)
                return (self.folder / kind / name).open("rb", buffering=0)
        return None

    def would_keep(self, size: int) -> bool:
        """True if a further piece would stay, and not only pass through."""
        with disk_errors(str(self.folder)), self._lock("room"):
            has_stale = bool(self._stale_pieces())
            fits = self._kept_bytes() + _bytes_in(self.folder / _PASSING) + size <= self.size
            return self.keeps and (has_stale or fits)

    def discard(self, name: str) -> None:
        """Removes a piece that was found damaged."""
        with disk_errors(str(self.folder)), self._lock("room"):
            for kind in (_KEPT, _PASSING):
                (self.folder / kind / name).unlink(missing_ok=True)
            self._stale = None  # So that the kept bytes are counted again.

    def _add(self, name: str, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        stale, kept = self._stale_pieces(), self._kept_bytes()
        passing = sorted(_pieces(self.folder / _PASSING))
        used = kept + sum(own for _, own, _ in passing)
        while used + size > self.size >= size and stale:
            freed = self._remove_if_unused(stale.pop())
            kept, used = kept - freed, used - freed
        while passing and used + size > self.size >= kept + size:
            _, freed, path = passing.pop(0)
            path.unlink()
            used -= freed
        room_to_keep = self.size - min(self.size // 4, _MOST_PASSING_BYTES)
        is_kept = self.keeps and kept + size <= room_to_keep
        fits = used + size <= self.size
        # The count comes first, so that a kill can only make the cache seem fuller than it is.
        self._set_kept_bytes(kept + size if fits and is_kept else kept)
        if fits:
            file.seek(0)
            with (self.folder / _DRAFT).open("wb") as draft:
                shutil.copyfileobj(file, draft, 1 << 20)
            (self.folder / _DRAFT).replace(self.folder / (_KEPT if is_kept else _PASSING) / name)

    def _stale_pieces(self) -> list[Path]:
        """Returns other files' kept pieces, the oldest last. The first call also tidies up."""
        if self._stale is None:
            for kind in (_KEPT, _PASSING):
                (self.folder / kind).mkdir(exist_ok=True)
            (self.folder / _KEPT_BYTES).touch()
            (self.folder / _DRAFT).unlink(missing_ok=True)
            pieces = sorted(
                _pieces(self.folder / _KEPT), key=lambda one: (self._is_own(one[2]), one)
            )
            kept = sum(size for _, size, _ in pieces)
            while kept > self.size:  # The folder was filled under a larger size.
                _, size, path = pieces.pop(0)
                path.unlink()
                kept -= size
            self._set_kept_bytes(kept)
            self._stale = [
                path
                for used, _, path in pieces[::-1]
                if used < self.opened_at and not self._is_own(path)
            ]
        return self._stale

    def _is_own(self, path: Path) -> bool:
        return path.name.partition(".")[0] in self.own

    def _remove_if_unused(self, path: Path) -> int:
        """Returns the bytes freed. Another dataset may be in use beside this one."""
        with contextlib.suppress(FileNotFoundError):
            if (status := path.stat()).st_mtime < self.opened_at:
                path.unlink()
                return status.st_size
        return 0

    def _kept_bytes(self) -> int:
        return int((self.folder / _KEPT_BYTES).read_text())

    def _set_kept_bytes(self, count: int) -> None:
        """Writes in place, since emptying the file first makes some disks flush it."""
        with (self.folder / _KEPT_BYTES).open("r+") as file:
            file.write(f"{count:020d}")

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        """The system frees the lock of a process that is killed."""
        import fasteners

        path = self.folder / _LOCKS / name
        with _thread_lock(path, os.getpid()):  # A file's lock is shared by a process's threads.
            lock = fasteners.InterProcessLock(path)
            lock.acquire(delay=0.002, max_delay=0.02)
            try:
                yield
            finally:
                lock.release()


def size_in_bytes(given: object) -> int:
    """Takes a number of bytes, or a text such as "20GB" or "1.5 GiB"."""
    found = re.fullmatch(r"([\d.]+(?:e\+?\d+)?)\s*([kmgt]?)(i?)b?", str(given).strip().lower())
    with contextlib.suppress(ValueError, KeyError):
        if (
            found
            and (size := float(found[1]) * (_BINARY_UNITS if found[3] else _UNITS)[found[2]]) >= 1
        ):
            return int(size)
    raise UsageError(
        f"cache_size is a number of bytes or a text such as '20GB', and not {given!r}."
    )


_thread_locks: dict[tuple[Path, int], threading.Lock] = {}


def _thread_lock(path: Path, pid: int) -> threading.Lock:
    return _thread_locks.setdefault((path, pid), threading.Lock())


def _pieces(folder: Path) -> list[tuple[float, int, Path]]:
    """Returns the time at which each was last used, its size and its path."""
    with os.scandir(folder) as entries:
        return [(one.stat().st_mtime, one.stat().st_size, Path(one.path)) for one in entries]


def _bytes_in(folder: Path) -> int:
    return sum(size for _, size, _ in _pieces(folder))
