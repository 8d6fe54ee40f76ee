"""A queue whose items wait on disk, so that many threads can run ahead of one in flat memory."""

import collections
import pickle
import tempfile
import threading
from typing import IO, Generic, TypeVar

T = TypeVar("T")

_FILE_BYTES = 32 << 20


class DiskQueue(Generic[T]):
    def __init__(self, most_bytes: int) -> None:
        self._most, self._held, self.closed = most_bytes, 0, False
        lock, self._error = threading.Lock(), list[BaseException]()
        self._changed, self._room = threading.Condition(lock), threading.Condition(lock)
        self._items = collections.deque[tuple[IO[bytes], int, int]]()
        self._file: IO[bytes] | None = None

    def put(self, item: T) -> None:
        with self._changed:
            if self.closed:
                return
            if self._file is None or self._file.seek(0, 2) > _FILE_BYTES:
                if self._file and not self._items:
                    self._file.close()
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
            start = self._file.tell()
            pickle.dump(item, self._file)
            self._items.append((self._file, start, size := self._file.tell() - start))
            self._held += size
            self._changed.notify_all()

    def wait_for_room(self) -> bool:
        """False once nobody will take another item."""
        with self._room:
            self._room.wait_for(lambda: self._held < self._most or self.closed)
        return not self.closed

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self._error.append(error)
            self._changed.notify_all()

    def get(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._error)
            if self._error:
                raise self._error[0]
            file, start, size = self._items.popleft()
            file.seek(start)
            item: T = pickle.load(file)
            if file is not self._file and not (self._items and self._items[0][0] is file):
                file.close()
            self._held -= size
            if self._held < self._most:
                self._room.notify_all()
        return item

    def close(self) -> None:
        with self._changed:
            self.closed = True
            for file in filter(None, {self._file, *(file for file, _, _ in self._items)}):
                file.close()
            self._room.notify_all()
