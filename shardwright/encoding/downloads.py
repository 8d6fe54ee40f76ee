"""Loads rows from the web as they arrive, and stops a job in which nearly none does."""

import collections
import functools
from collections.abc import Iterator

from shardwright import storage
from shardwright.encoding.load import load_row
from shardwright.errors import Reject, StorageError, Unavailable, some
from shardwright.features.base import LoadedRow
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.runtime.disk_queue import DiskQueue
from shardwright.web import fetch, hosts

_OF_THE_NETWORK = (*fetch.TRANSIENT, "forbidden", "not_found", "http_error", "bad_certificate")
BYTES_AHEAD = 256 << 20  # On disk, for each shard that is under way.
# Dead links answer sooner than live ones, so it takes more of them to show a pattern.
_ENOUGH_TRANSIENT, _ENOUGH_PERMANENT = 50, 300


def is_download(job: Job, row: Row) -> bool:
    return storage.is_url(row.path) or storage.is_url(job.root)


class Downloads:
    """Rows whose files are under way from the web. Those that have arrived wait on disk."""

    def __init__(self, job: Job, *, expect_failures: bool) -> None:
        self._job, self._expect_failures, self._started = job, expect_failures, 0
        self._arrived = DiskQueue[tuple[int, LoadedRow]](BYTES_AHEAD)

    def start(self, number: int, row: Row) -> None:
        host = hosts.of(row.path if "://" in row.path else self._job.root)
        host.submit(functools.partial(self._load, number, row))
        self._started += 1

    def finished(self) -> Iterator[tuple[int, LoadedRow]]:
        """Yields each row with its number, in the order in which they arrive."""
        for _ in range(self._started):
            number, loaded = self._arrived.get()
            if not self._expect_failures:
                _outcomes(self._job.run_id).add(loaded.problem)
            yield number, loaded

    def close(self) -> None:
        self._arrived.close()

    def _load(self, number: int, row: Row) -> None:
        try:
            if self._arrived.wait_for_room():
                self._arrived.put((number, load_row(self._job, row)))
        except BaseException as error:
            self._arrived.fail(error)


class _Outcomes:
    def __init__(self) -> None:
        self._succeeded, self._failed = 0, collections.Counter[str]()

    def add(self, problem: Reject | None) -> None:
        if problem is None:
            self._succeeded += 1
            return
        # Rows of a host that was given up come all at once, and say nothing of the other hosts.
        if self._succeeded and isinstance(problem, fetch.NotAsked):
            return
        self._failed[problem.reason] += 1
        total, transient = self._failed.total(), sum(self._failed[r] for r in fetch.RETRIED)
        are_enough = transient >= _ENOUGH_TRANSIENT or total >= _ENOUGH_PERMANENT
        if are_enough and 20 * self._succeeded < total:
            counts = some(f"{count:,} {reason}" for reason, count in self._failed.most_common())
            cause = fetch.THE_NETWORK if problem.reason in _OF_THE_NETWORK else problem.detail
            may_pass = 2 * sum(self._failed[reason] for reason in fetch.TRANSIENT) > total
            raise (Unavailable if may_pass else StorageError)(
                f"{total:,} of the first {total + self._succeeded:,} downloads failed ({counts}), "
                f"so the job stopped. {cause}"
            )


@functools.lru_cache(8)
def _outcomes(_run_id: str) -> _Outcomes:
    return _Outcomes()
