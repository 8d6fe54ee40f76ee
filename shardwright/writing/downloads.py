"""Loads rows from the web as they arrive, and stops a job in which nearly none does."""

import collections
import functools
import pickle
import queue
import tempfile
import threading
from collections.abc import Generator, Sequence
from typing import IO

from shardwright import storage
from shardwright.errors import Reject, StorageError, some
from shardwright.features.base import LoadedRow
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.storage.base import disk_errors
from shardwright.web import fetch, hosts
from shardwright.writing.samples import load_row

_ROWS_WAITING = 8
_BYTES_KEPT = 1 << 18
# Dead links answer sooner than sound ones, so it takes more of them to show a pattern.
_ENOUGH_PASSING, _ENOUGH_LASTING = 50, 300


def has_urls(job: Job, rows: Sequence[Row]) -> bool:
    return storage.is_url(job.root) or any(storage.is_url(row.path) for row in rows)


def as_they_arrive(
    job: Job, rows: Sequence[Row], vocabulary: Vocabulary, *, watched: bool
) -> Generator[tuple[int, LoadedRow], None, None]:
    """Each with its position among `rows`."""
    arrived = queue.SimpleQueue[tuple[int, LoadedRow | IO[bytes] | BaseException]]()
    room, stopped = threading.Semaphore(_ROWS_WAITING), threading.Event()

    def load(at: int) -> None:
        if stopped.is_set():
            return
        try:
            result: LoadedRow | IO[bytes] | BaseException = _light(
                load_row(job, rows[at], vocabulary)
            )
        except BaseException as error:
            result = error
        while not (room.acquire(timeout=0.5) or stopped.is_set()):
            pass
        arrived.put((at, result))

    try:
        for at, row in enumerate(rows):
            hosts.of(row.path if "://" in row.path else job.root).submit(
                functools.partial(load, at)
            )
        for _ in rows:
            at, result = arrived.get()
            room.release()
            if isinstance(result, BaseException):
                raise result
            loaded = result if isinstance(result, LoadedRow) else _restored(result)
            if watched:
                _outcomes(job.token).add(loaded.problem)
            yield at, loaded
    finally:
        stopped.set()


def _light(loaded: LoadedRow) -> LoadedRow | IO[bytes]:
    """A large file waits for its turn on disk."""
    if sum(map(len, loaded.files.values())) <= _BYTES_KEPT:
        return loaded
    with disk_errors(tempfile.gettempdir()):
        pickle.dump(loaded, file := tempfile.TemporaryFile())  # noqa: SIM115
    return file


def _restored(file: IO[bytes]) -> LoadedRow:
    with file:
        file.seek(0)
        loaded: LoadedRow = pickle.load(file)
    return loaded


class _Outcomes:
    def __init__(self) -> None:
        self._sound, self._failed = 0, collections.Counter[str]()

    def add(self, problem: Reject | None) -> None:
        if problem is None:
            self._sound += 1
            return
        # Rows of a host that was given up come all at once, and say nothing of the other hosts.
        if self._sound and problem.detail.startswith(fetch.NOT_ASKED):
            return
        self._failed[problem.reason] += 1
        total, passing = self._failed.total(), sum(self._failed[r] for r in fetch.ASKED_AGAIN)
        if (passing >= _ENOUGH_PASSING or total >= _ENOUGH_LASTING) and 20 * self._sound < total:
            counts = some(f"{count:,} {reason}" for reason, count in self._failed.most_common())
            cause = problem.detail if problem.reason == "private_address" else fetch.THE_NETWORK
            raise StorageError(
                f"{total:,} of the first {total + self._sound:,} downloads failed ({counts}), so "
                f"the job stopped. {cause}"
            )


@functools.lru_cache(8)
def _outcomes(_token: str) -> _Outcomes:
    return _Outcomes()
