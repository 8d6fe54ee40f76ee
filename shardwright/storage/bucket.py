"""The base of object stores: folders are prefixes of names, and a file is uploaded whole."""

import abc
import contextlib
import functools
import tempfile
from collections.abc import Iterator
from typing import IO

from shardwright.storage.base import Draft, WritableStore, disk_errors


class BucketStore(WritableStore):
    slow = shared = True

    def children(self, folder: str) -> list[str]:
        return sorted(set(self._list(folder, "/")) - {""})

    def walk(self, folder: str) -> Iterator[str]:
        return (name for name in self._list(folder, None) if name and not name.endswith("/"))

    @contextlib.contextmanager
    def draft(self, near: str) -> Iterator[Draft]:
        # Spooled to disk, so that an upload can be repeated and a broken one commits nothing.
        with disk_errors(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            yield Draft(file, functools.partial(self._upload, file))

    @abc.abstractmethod
    def _list(self, folder: str, delimiter: str | None) -> Iterator[str]:
        """Names relative to the folder. With a delimiter, only its children."""

    @abc.abstractmethod
    def _upload(self, file: IO[bytes], path: str, if_version: str | None) -> None: ...
