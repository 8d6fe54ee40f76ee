"""The interface of a store, and its errors."""

import abc
import contextlib
import errno
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, ClassVar, NamedTuple

import google_crc32c

from shardwright.errors import FileChanged, StorageError, Unavailable, UsageError
from shardwright.runtime import parallel

Checksum = tuple[int, int]
"""A file's size and CRC32C."""

FIRST_CHILDREN = 1000
ABSENT = "0"
"""The version of a file that is not there."""


class Conflict(FileChanged):
    """The file is no longer at the version that the caller saw."""


class MissingOrDenied(StorageError):
    """The service does not say which. For a row's file, that is the row's fault."""


class Missing(UsageError):
    """Raised for a file that does not exist."""


class Unreadable(Missing):
    """The file is there, and its content cannot be had. That is the data's fault."""


class TooLarge(UsageError):
    """The file is larger than the caller allows."""


class Draft(NamedTuple):
    """A file being written. Nobody sees it until it is published, and then they see all of it."""

    file: IO[bytes]
    publish: Callable[[str, str | None], None]
    """Takes the path, and the version that must be there now, if any."""


class Store(abc.ABC):
    """A place that files are read from. A new one needs only the three abstract methods."""

    slow: ClassVar[bool] = False
    """Each request waits on a network, so many are made at once."""
    shared: ClassVar[bool] = False
    """Other machines, such as Dataflow's workers, reach the same files."""

    @abc.abstractmethod
    def read(self, path: str, limit: int | None = None) -> tuple[bytes, str]:
        """The content and its etag. Raises `Missing` or `TooLarge`."""

    @abc.abstractmethod
    def etag(self, path: str) -> str | None:
        """Text that changes when the file does, or None where there is no file."""

    @abc.abstractmethod
    def children(self, folder: str) -> list[str]:
        """Sorted names, those of folders with a final slash. Empty if it cannot be listed."""

    def open(self, path: str) -> IO[bytes]:
        """A seekable file."""
        return io.BytesIO(self.read(path)[0])

    def read_range(self, path: str, start: int, length: int) -> bytes:
        """Part of a file. No checksum covers it, so the caller needs its own."""
        with disk_errors(path), self.open(path) as file:
            file.seek(start)
            return file.read(length)

    def has_ranges(self, path: str) -> bool:
        """True if reading a part of the file costs no more than that part."""
        return True

    def size(self, path: str) -> int:
        with disk_errors(path), self.open(path) as file:
            return file.seek(0, io.SEEK_END)

    def checksum(self, path: str) -> Checksum | None:
        """Size and CRC32C, or None where there is no file."""
        if self.etag(path) is None:
            return None
        with disk_errors(path), self.open(path) as file:
            return size_and_crc(file)

    def first_children(self, folder: str) -> list[str]:
        """Lists a folder as `children` does, but may stop after `FIRST_CHILDREN` names."""
        return self.children(folder)

    def is_folder(self, path: str) -> bool:
        return bool(self.children(path))

    def walk(self, folder: str) -> Iterator[str]:
        for child in self.children(folder):
            below = self.walk(f"{folder}/{child[:-1]}") if child.endswith("/") else [""]
            yield from (child + name for name in below)


class WritableStore(Store):
    locks: ClassVar[bool] = False
    """True if `lock` really keeps other jobs out."""

    @abc.abstractmethod
    def draft(self, near: str) -> contextlib.AbstractContextManager[Draft]:
        """Starts a file. On a disk it lies, hidden, in the same folder as `near`."""

    @abc.abstractmethod
    def version(self, path: str) -> str:
        """Differs after every write, even of the same content."""

    @abc.abstractmethod
    def move(self, source: str, target: str) -> None:
        """Replaces `target`. It does nothing if `source` is gone, so it can be repeated."""

    @abc.abstractmethod
    def delete(self, path: str, if_version: str | None = None) -> None:
        """Removes a file if it is there, and at that version."""

    def write_many(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Writes files that nobody reads yet. Once it returns, all are whole and will last."""

        def write(file: tuple[str, bytes]) -> None:
            with self.draft(file[0]) as draft:
                draft.file.write(file[1])
                draft.publish(file[0], None)

        for _ in parallel.fetch(write, files):
            pass

    def require_features(self, folder: str) -> None:
        """Raises `StorageError` if the server lacks something that a swap will need."""

    def prune(self, folder: str) -> None:
        """Removes a folder if it is empty."""

    def lock(self, path: str) -> contextlib.AbstractContextManager[bool]:
        """Gives False if another job holds it."""
        return contextlib.nullcontext(True)


class _Ranges(io.RawIOBase):
    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path, self._size, self._at = store, path, store.size(path), 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "It is too short")
        self._at = at
        return at

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._at)) or b""

    def readinto(self, buffer: Any, /) -> int:
        if not (length := min(len(buffer), max(0, self._size - self._at))):
            return 0
        # No checksum covers a range, so it counts once two reads agree.
        reads = (self._store.read_range(self._path, self._at, length) for _ in range(8))
        data = next((one for one, other in itertools.pairwise(reads) if one == other), None)
        if data is None:
            raise Unavailable(
                f"{self._path} returns different bytes each time it is read. Run the command again."
            )
        buffer[: len(data)], self._at = data, self._at + len(data)
        return len(data)


def open_in_parts(store: Store, path: str, part_bytes: int = 1 << 14) -> IO[bytes]:
    """Opens a large file for reading a little of it, such as its table of contents."""
    if store.slow and store.has_ranges(path):
        return io.BufferedReader(_Ranges(store, path), part_bytes)
    return store.open(path)


def checksum_of(data: bytes) -> Checksum:
    return len(data), google_crc32c.value(data)


def size_and_crc(file: IO[bytes]) -> Checksum:
    size = crc = 0
    while block := file.read(1 << 20):
        size, crc = size + len(block), google_crc32c.extend(crc, block)
    return size, crc


class disk_errors:
    """Explains what the operating system refused. A generator would cost each row microseconds."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if not isinstance(error, OSError):
            return
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "The disk is full. Free some space and run the same command again."
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            remedy = "Access is denied. Check its permissions."
        else:
            remedy = "Check the path and the disk."
        raise StorageError(f"{self._path}: {error.strerror or error}. {remedy}") from error
