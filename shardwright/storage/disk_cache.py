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
    _stale: list[Path] = dataclasses.field(default_factory=list)
    """The kept pieces of other files that nobody has used since this opened, the oldest last."""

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
            self._set_up_if_gone()
            fits = self._kept_bytes() + _bytes_in(self.folder / _PASSING) + size <= self.size
            return self.keeps and (bool(self._stale) or fits)

    def discard(self, name: str) -> None:
        """Removes a piece that was found damaged."""
        with disk_errors(str(self.folder)), self._lock("room"):
            for kind in (_KEPT, _PASSING):
                (self.folder / kind / name).unlink(missing_ok=True)
            self._tidy()

    def tidy(self) -> None:
        """Call it first. It clears up after a kill, or after a run with a larger `size`."""
        with disk_errors(str(self.folder)), self._lock("room"):
            self._tidy()

    def _add(self, name: str, file: IO[bytes]) -> None:
        self._set_up_if_gone()
        if not self._make_room(size := file.seek(0, os.SEEK_END)):
            return
        kept, room_to_keep = (
            self._kept_bytes(),
            self.size - min(self.size // 4, _MOST_PASSING_BYTES),
        )
        kind = _KEPT if self.keeps and kept + size <= room_to_keep else _PASSING
        if kind == _KEPT:  # The count comes first, so a kill can only make the cache seem fuller.
            self._set_kept_bytes(kept + size)
        file.seek(0)
        with (self.folder / _DRAFT).open("wb") as draft:
            shutil.copyfileobj(file, draft, 1 << 20)
        (self.folder / _DRAFT).replace(self.folder / kind / name)

    def _make_room(self, size: int) -> bool:
        """Removes stale pieces, then the oldest passing ones. Returns whether there is room."""
        if size > self.size:
            return False
        kept, passing = self._kept_bytes(), sorted(_pieces(self.folder / _PASSING))
        lacking = kept + sum(own for _, own, _ in passing) + size - self.size
        while lacking > 0 and self._stale:
            freed = self._remove_if_unused(self._stale.pop())
            self._set_kept_bytes(kept := kept - freed)
            lacking -= freed
        if kept + size > self.size:
            return False
        while lacking > 0:
            _, freed, path = passing.pop(0)
            path.unlink()
            lacking -= freed
        return True

    def _set_up_if_gone(self) -> None:
        if not (self.folder / _KEPT_BYTES).exists():
            self._tidy()

    def _tidy(self) -> None:
        for kind in (_KEPT, _PASSING):
            (self.folder / kind).mkdir(exist_ok=True)
        (self.folder / _DRAFT).unlink(missing_ok=True)
        pieces = sorted(_pieces(self.folder / _KEPT), key=lambda one: (self._is_own(one[2]), one))
        kept = sum(size for _, size, _ in pieces)
        while kept > self.size:
            _, size, path = pieces.pop(0)
            path.unlink()
            kept -= size
        (self.folder / _KEPT_BYTES).touch()
        self._set_kept_bytes(kept)
        others = ((used, path) for used, _, path in reversed(pieces) if not self._is_own(path))
        self._stale = [path for used, path in others if used < self.opened_at]
        self._make_room(0)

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
        return int((self.folder / _KEPT_BYTES).read_text() or 0)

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
        f"cache_size must be a number of bytes or a string such as '20GB', not {given!r}."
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
