"""Works on rows on all cores, so that no image ends the job and none is blamed for the machine."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from shardwright.errors import DataError, DecoderHung
from shardwright.features.base import LoadedRow
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.runtime import admission, limits, parallel, reorder
from shardwright.storage.base import disk_errors
from shardwright.writing import downloads, suspects
from shardwright.writing.samples import encode_row, load_row

T = TypeVar("T")

_PREFETCH_BYTES = 64 << 20


def for_each_row(
    job: Job,
    rows: Iterable[Row],
    vocabulary: Vocabulary,
    work: Callable[[Job, LoadedRow], T],
    *,
    again: bool = False,
) -> Iterator[T]:
    """Loads rows and works on them. Results come in order, and few at a time.

    With `again`, they are downloads that failed before, so many may well fail now.
    """
    if downloads.has_urls(job, rows := list(rows)):
        arrived = downloads.as_they_arrive(job, rows, vocabulary, watched=not again)
        return _in_order(job, arrived, work)
    load = functools.partial(load_row, job, vocabulary=vocabulary)
    if not job.slow_files:
        return _compute(job, lambda row: _guarded(job, load(row), work), rows)
    return for_each_loaded(job, parallel.fetch(load, rows, reads_ahead(job)), work)


def reads_ahead(job: Job) -> int:
    return max(4, min(parallel.CONCURRENT_READS, _PREFETCH_BYTES // max(job.source_bytes, 1)))


def for_each_loaded(
    job: Job, rows: Iterable[LoadedRow], work: Callable[[Job, LoadedRow], T]
) -> Iterator[T]:
    return _compute(job, lambda loaded: _guarded(job, loaded, work), rows)


def _in_order(
    job: Job,
    arrived: Generator[tuple[int, LoadedRow], None, None],
    work: Callable[[Job, LoadedRow], T],
) -> Iterator[T]:
    with contextlib.closing(arrived), disk_errors(tempfile.gettempdir()):
        yield from reorder.in_order(
            _compute(job, lambda item: (item[0], _guarded(job, item[1], work)), arrived)
        )


def _compute(job: Job, work: Callable[[Any], T], items: Iterable[object]) -> Iterator[T]:
    try:
        yield from parallel.compute(
            work, items, job.workers, max(job.source_bytes, job.sample_bytes)
        )
    except DecoderHung as hung:
        raise blame(hung) from None


def blame(hung: DecoderHung) -> DataError:
    suspects.accuse(name := hung.args[0])
    return DataError(
        f"Decoding {name} does not end. Run the same command again, which tries it apart."
    )


def _guarded(job: Job, loaded: LoadedRow, work: Callable[[Job, LoadedRow], T]) -> T:
    if loaded.problem:
        return work(job, loaded)
    if suspects.is_suspect(loaded.origin, job.token):
        admission.reserve(limits.DECODING_BYTES)
        if reject := suspects.verdict(loaded.origin, job.token, _try_one, job, loaded):
            loaded.problem = reject
            loaded.stamps.append(reject.reason)  # No rerun takes this verdict on trust.
    try:
        return suspects.decode(loaded.origin, work, job, loaded)
    except MemoryError:
        raise suspects.out_of_memory(loaded.origin) from None


def _try_one(job: Job, loaded: LoadedRow) -> None:
    def work(_: int) -> None:
        admission.current().name = loaded.origin
        encode_row(job, loaded)

    try:
        list(parallel.compute(work, [0], 1))
    except DecoderHung:
        os._exit(suspects.HUNG)
