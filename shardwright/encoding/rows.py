"""Loads rows and works on them on all cores. Every job that decodes source files goes this way."""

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

    def batches() -> Iterator[list[Item]]:
        for number, batch in _ready_batches(job, rows, size, downloads):
            numbers.append(number)
            yield batch

    after_crash = (
        functools.partial(function.row_by_row, runs) if isinstance(runs, Processes) else None
    )
    with contextlib.closing(downloads), disk_errors(tempfile.gettempdir()):
        results = runs.map(function, batches(), size * job.row_bytes, after_crash)
        for parts in reorder.in_order((numbers.popleft(), result) for result in results):
            yield from parts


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
        for batch in parallel.chunked(neighbours, 1 if are_downloads else size):
            if are_downloads and isinstance(batch[0], Row):
                downloads.start(next(numbers), batch[0])
            else:
                yield next(numbers), batch
    for number, loaded in downloads.finished():
        yield number, [loaded]


def _loaded(job: Job, item: Item) -> LoadedRow:
    return item if isinstance(item, LoadedRow) else load_row(job, item)


@dataclass(frozen=True)
class _BatchWork(Generic[T, U]):
    """A worker's function for a batch. It gives several results if the files are large.

    Each step goes through all rows before the next starts. For small images that takes a quarter
    less time than all steps row by row, since the step's code stays in the processor's caches.
    """

    job: Job
    work: Callable[[Job, LoadedRow], T]
    combine: Callable[[list[LoadedRow], list[T]], U]
    vocabulary: Vocabulary

    def __call__(self, batch: list[Item]) -> list[U]:
        results, items = [], iter(batch)
        while rows := self._load_some(items):
            results.append(self.combine(rows, executor.each(self._work_on, rows)))
            rows.clear()
        return results

    def row_by_row(self, children: Processes, batch: list[Item]) -> list[U]:
        results = []
        for item in batch:
            result = quarantine.try_alone(children, self, [item])
            if isinstance(result, quarantine.Failure):
                quarantine.reject(self.job, loaded := _loaded(self.job, item), result)
                result = self([loaded])  # A row that has a problem is not decoded.
            results += result
        return results

    def _load_some(self, items: Iterator[Item]) -> list[LoadedRow]:
        """Loads rows until they fill a batch, since files may be larger than the first ones."""
        rows, size = [], 0
        for item in items:
            rows.append(loaded := _loaded(self.job, item))
            size += sum(map(len, loaded.files.values()))
            size += size_of(loaded.stored) if loaded.stored else 0
            if size > 2 * executor.BATCH_BYTES or loaded.rasters:
                break
        return rows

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
