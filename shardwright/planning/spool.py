"""Keeps rows on disk between the planner's two passes, so that the source is read once."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from shardwright.manifest.rows import Row, Rows
from shardwright.runtime import parallel
from shardwright.storage.base import disk_errors

_ROWS_PER_CHUNK = 20_000


class Spool:
    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = rows
        self._chunks = 0
        self._file = tempfile.SpooledTemporaryFile(max_size=8 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def first_pass(self) -> Iterator[Row]:
        for rows in parallel.chunked(self._rows, _ROWS_PER_CHUNK):
            with disk_errors(tempfile.gettempdir()):
                pickle.dump(Rows(rows), self._file)
            self._chunks += 1
            yield from rows

    def second_pass(self) -> Iterator[list[Row]]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._chunks))
