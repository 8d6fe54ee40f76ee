"""Loads rows from the web as they arrive, and stops a job in which nearly none does."""

import collections
import contextlib
import functools
from collections.abc import Generator, Sequence

from shardwright import storage
from shardwright.errors import Reject, StorageError, some
from shardwright.features.base import LoadedRow
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.runtime.disk_queue import DiskQueue
from shardwright.web import fetch, hosts
from shardwright.writing.samples import load_row

_OF_THE_NETWORK = (*fetch.PASSING, "forbidden", "not_found", "http_error", "bad_certificate")
BYTES_AHEAD = 256 << 20  # On disk, for each shard that is under way.
# Dead links answer sooner than sound ones, so it takes more of them to show a pattern.
_ENOUGH_PASSING, _ENOUGH_LASTING = 50, 300


def has_urls(job: Job, rows: Sequence[Row]) -> bool:
    return storage.is_url(job.root) or any(storage.is_url(row.path) for row in rows)


def as_they_arrive(
    job: Job, rows: Sequence[Row], vocabulary: Vocabulary, *, watched: bool
) -> Generator[tuple[int, LoadedRow], None, None]:
    """Each with its position among `rows`."""
    arrived = DiskQueue[tuple[int, LoadedRow]](BYTES_AHEAD)

    def load(at: int) -> None:
        try:
            if arrived.wait_for_room():
                arrived.put((at, load_row(job, rows[at], Vocabulary())))
        except BaseException as error:
            arrived.fail(error)

    with contextlib.closing(arrived):
        for at, row in enumerate(rows):
            hosts.of(row.path if "://" in row.path else job.root).submit(
                functools.partial(load, at)
            )
        for _ in rows:
            at, loaded = arrived.get()
            loaded.vocabulary = vocabulary
            if watched:
                _outcomes(job.token).add(loaded.problem)
            yield at, loaded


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
            cause = fetch.THE_NETWORK if problem.reason in _OF_THE_NETWORK else problem.detail
            raise StorageError(
                f"{total:,} of the first {total + self._sound:,} downloads failed ({counts}), so "
                f"the job stopped. {cause}"
            )


@functools.lru_cache(8)
def _outcomes(_token: str) -> _Outcomes:
    return _Outcomes()
