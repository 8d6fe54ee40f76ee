"""Loads rows and works on them on all cores, for conversions, audits, checks and `stats`."""

import collections
import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from shardwright.containers.fields import size_of
from shardwright.encoding import quarantine
from shardwright.encoding.downloads import Downloads, is_download
from shardwright.encoding.load import NO_LABELS, load_row, name_of, reads_ahead
from shardwright.features.base import LoadedRow
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import executor, memory, parallel, reorder
from shardwright.runtime.executor import Processes
from shardwright.storage.base import disk_errors

T = TypeVar("T")
U = TypeVar("U")
_MOST_BATCH_BYTES = 8 << 20
Item = Row | LoadedRow
"""A row whose files have yet to be read, or one that has them or its cached image."""


def for_each_row(
    job: Job,
    rows: Iterable[Item],
    work: Callable[[Job, LoadedRow], T],
    vocabulary: Vocabulary = NO_LABELS,
    *,
    expect_failures: bool = False,
) -> Iterator[T]:
    """Yields the result of `work` for each row, in order."""
    batches = for_each_batch(job, rows, work, _results, vocabulary, expect_failures=expect_failures)
    return itertools.chain.from_iterable(batches)


def _results(_: list[LoadedRow], results: list[T]) -> list[T]:
    return results


def for_each_batch(
    job: Job,
    rows: Iterable[Item],
    work: Callable[[Job, LoadedRow], T],
    combine: Callable[[list[LoadedRow], list[T]], U],
    vocabulary: Vocabulary,
    *,
    expect_failures: bool = False,
) -> Iterator[U]:
    """Yields what `combine` makes of each few rows and their results, in order.

    Unless it is told to `expect_failures`, it stops a job in which nearly every download fails.
    """
    function, runs = _BatchWork(job, work, combine, vocabulary), job.executor(reads_files=False)
    size, numbers = executor.batch_size(job.row_bytes), collections.deque[int]()
    downloads = Downloads(job, expect_failures=expect_failures)
    after_crash = None
    if isinstance(runs, Processes):
        after_crash = functools.partial(function.row_by_row, runs)

    def batches() -> Iterator[list[Item]]:
        for number, batch in _ready_batches(job, rows, size, downloads):
            numbers.append(number)
            yield batch

    with contextlib.closing(downloads), disk_errors(tempfile.gettempdir()):
        outcomes = runs.map(function, batches(), size * job.row_bytes, after_crash)
        for outcome in reorder.restore_order((numbers.popleft(), one) for one in outcomes):
            yield from outcome.results
            if outcome.rest:
                singly = ([item] for item in outcome.rest)
                for later in runs.map(function, singly, _MOST_BATCH_BYTES, after_crash):
                    yield from later.results


def _ready_batches(
    job: Job, rows: Iterable[Item], size: int, downloads: Downloads
) -> Iterator[tuple[int, list[Item]]]:
    """Yields numbered batches. Downloads come last and singly, in the order of their arrival."""

    def must_download(item: Item) -> bool:
        return isinstance(item, Row) and is_download(job, item)

    def load(item: Item) -> Item:
        return item if must_download(item) else _loaded(job, item)

    if job.resources.slow_files:
        rows = parallel.fetch(load, rows, reads_ahead(job))
    elif not job.resources.plain_files:  # Open archives stay in this process.
        rows = map(load, rows)
    numbers = itertools.count()
    for are_downloads, neighbours in itertools.groupby(rows, must_download):
        while batch := _take(neighbours, 1 if are_downloads else size):
            if are_downloads and isinstance(batch[0], Row):
                downloads.start(next(numbers), batch[0])
            else:
                yield next(numbers), batch
    for number, loaded in downloads.finished():
        yield number, [loaded]


def _loaded(job: Job, item: Item) -> LoadedRow:
    return item if isinstance(item, LoadedRow) else load_row(job, item)


def _take(items: Iterator[T], count: int) -> list[T]:
    """Returns so many items, or fewer if their files are far larger than the source's first."""
    taken, size = [], 0
    for item in items:
        taken.append(item)
        if isinstance(item, LoadedRow):
            size += _held_bytes(item)
        if len(taken) == count or size > _MOST_BATCH_BYTES:
            break
    return taken


def _held_bytes(loaded: LoadedRow) -> int:
    size = sum(map(len, loaded.files.values()))
    if loaded.stored or loaded.cached:
        size += sum(map(size_of, loaded.cached.samples if loaded.cached else [loaded.stored]))
    return size


@dataclass
class _Outcome(Generic[U]):
    results: list[U]
    """One, or after a crash one for each row."""
    rest: list[Item]
    """The rows that were not worked on, since the files before them had filled the batch."""


@dataclass(frozen=True)
class _BatchWork(Generic[T, U]):
    """A worker's function for a batch.

    Each step goes through all rows before the next starts. For small images that takes a quarter
    less time than all steps row by row, since the step's code stays in the processor's caches.
    """

    job: Job
    work: Callable[[Job, LoadedRow], T]
    combine: Callable[[list[LoadedRow], list[T]], U]
    vocabulary: Vocabulary

    def __call__(self, batch: list[Item]) -> _Outcome[U]:
        rows = _take((_loaded(self.job, item) for item in batch), len(batch))
        result = self.combine(rows, executor.each(self._work_on, rows))
        return _Outcome([result], batch[len(rows) :])

    def row_by_row(self, children: Processes, batch: list[Item]) -> _Outcome[U]:
        results = []
        for item in batch:
            outcome = quarantine.try_alone(children, self, [item])
            if isinstance(outcome, quarantine.Failure):
                quarantine.reject(self.job, loaded := _loaded(self.job, item), outcome)
                outcome = self([loaded])  # A row that has a problem is not decoded.
            results += outcome.results
        return _Outcome(results, [])

    def _work_on(self, loaded: LoadedRow) -> T:
        job, loaded.vocabulary = self.job, self.vocabulary
        # The user's own objects stay in this process, so a child tries the files first.
        if not job.is_portable and (failure := quarantine.failure_in_decoding(job, loaded)):
            quarantine.reject(job, loaded, failure)
        memory.current().start(name_of(job, loaded))
        try:
            return self.work(job, loaded)
        except MemoryError:
            raise quarantine.out_of_memory(job, loaded) from None
