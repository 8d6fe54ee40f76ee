"""The local disk."""

import contextlib
import errno
import itertools
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, Any

from shardwright.runtime import memory
from shardwright.storage.base import (
    ABSENT,
    FIRST_CHILDREN,
    Conflict,
    Draft,
    Missing,
    TooLarge,
    WritableStore,
    disk_errors,
)

_DRAFT_PREFIX = ".shardwright-draft-"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_locks: dict[str, Any] = {}


def is_draft(path: str) -> bool:
    return os.path.basename(path).startswith(_DRAFT_PREFIX)


class LocalStore(WritableStore):
    locks = True

    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        status = _file_status(path)
        if limit is not None and status.st_size > limit:
            raise TooLarge(f"{path} is larger than {limit:,} bytes")
        memory.reserve(status.st_size)
        with disk_errors(path):
            return _content(path, status.st_size), _etag(status)

    def open(self, path: str) -> IO[bytes]:
        _file_status(path)
        with disk_errors(path):
            return open(path, "rb", buffering=1 << 18)

    def read_range(self, path: str, start: int, length: int) -> bytes:
        _file_status(path)
        with disk_errors(path), open(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    def etag(self, path: str) -> str | None:
        try:
            return _etag(_file_status(path))
        except Missing:
            return None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def children(self, folder: str, most: int | None = None) -> list[str]:
        if not os.path.isdir(folder):
            return []
        with disk_errors(folder), os.scandir(folder) as entries:
            return sorted(
                f"{entry.name}/" if _is_folder(entry) else entry.name
                for entry in itertools.islice(entries, most)
            )

    def first_children(self, folder: str) -> list[str]:
        return self.children(folder, 20 * FIRST_CHILDREN)

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above:  # A link that leads back up.
            return
        for child in self.children(folder):
            if child.endswith("/"):
                below = self.walk(os.path.join(folder, child), (*above, real))
                yield from (child + name for name in below)
            else:
                yield child

    @contextlib.contextmanager
    def draft(self, near: str) -> Iterator[Draft]:
        folder = os.path.dirname(near) or "."
        temporary = os.path.join(folder, _DRAFT_PREFIX + uuid.uuid4().hex)

        def publish(path: str, if_version: str | None) -> None:
            with disk_errors(path):
                # After a power cut, a name that has arrived must have all of its bytes.
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                # Jobs on one disk hold the output's lock, so none comes between these two steps.
                if if_version not in (None, self.version(path)):
                    raise Conflict(f"{path} was changed by somebody else.")
                os.replace(temporary, path)
                _sync_folder_of(path)

        try:
            with disk_errors(near):
                os.makedirs(folder, exist_ok=True)
                with open(temporary, "xb", buffering=1 << 20) as file:
                    yield Draft(file, publish)
        finally:
            with contextlib.suppress(OSError):
                os.remove(temporary)

    def write_many(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Syncs once at the end, since syncing each file would take most of the time."""
        for path, content in files:
            with disk_errors(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(content)
        if hasattr(os, "sync"):  # Windows has none.
            os.sync()

    def version(self, path: str) -> str:
        return self.etag(path) or ABSENT

    def move(self, source: str, target: str) -> None:
        with disk_errors(target):
            if os.path.lexists(source):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(source, target)
                _sync_folder_of(target)

    def delete(self, path: str, if_version: str | None = None) -> None:
        with disk_errors(path), contextlib.suppress(FileNotFoundError):
            if if_version is None or if_version == self.version(path):
                os.remove(path)
                _sync_folder_of(path)

    def prune(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    @contextlib.contextmanager
    def lock(self, path: str) -> Iterator[bool]:
        """The system frees the lock of a job that is killed."""
        import fasteners

        lock = fasteners.InterProcessLock(path := os.path.realpath(path))
        with contextlib.ExitStack() as undo:
            # That lock belongs to the process, so its threads need a check of their own.
            if _locks.setdefault(path, lock) is lock:
                undo.callback(_locks.pop, path)
                with disk_errors(os.path.dirname(path)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    if lock.acquire(blocking=False):
                        undo.callback(lock.release)
            yield lock.acquired


def _sync_folder_of(path: str) -> None:
    """Puts a change of names on the disk before the next change is made."""
    with contextlib.suppress(OSError):  # Windows and some network disks cannot sync a folder.
        descriptor = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _content(path: str, size: int) -> bytes:
    """A file of the expected size takes three calls to the system, where `open` makes seven."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        if len(data := os.read(descriptor, size + 1)) == size:
            return data
        with open(descriptor, "rb", closefd=False) as file:
            return data + file.read()
    finally:
        os.close(descriptor)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # A link may loop.


def _file_status(path: str) -> os.stat_result:
    if "://" in path:
        raise Missing(f"{path}: the scheme {path.partition('://')[0][:20]}:// is not read here")
    with disk_errors(path):
        try:
            status = os.stat(path)
        except ValueError:
            raise Missing(f"{path!r} is not a possible file name") from None
        except OSError as error:
            if error.errno in _ABSENT:
                raise Missing(f"{path} does not exist") from None
            raise
    if not stat.S_ISREG(status.st_mode):
        raise Missing(f"{path} is not a regular file")
    return status


def _etag(status: os.stat_result) -> str:
    # Files of one size and time may swap places. That changes the inode or the change time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}:{status.st_ctime_ns}"
