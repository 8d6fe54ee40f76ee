"""Works on rows on all cores, so that no image ends the job and none is blamed for the machine.

Files are decoded in child processes. If one of those dies, its rows are tried one at a time, and
the row that also ends a new child is rejected.
"""

import collections
import contextlib
import functools
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import cloudpickle

from shardwright import storage
from shardwright.errors import DataError, DecoderHung, Reject, ShardwrightError
from shardwright.features.base import LoadedRow
from shardwright.imaging.decoders import open_picture
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.runtime import admission, parallel, processes, reorder
from shardwright.storage import account
from shardwright.storage.base import disk_errors
from shardwright.storage.local import LocalStore
from shardwright.writing import downloads
from shardwright.writing.samples import load_row

T = TypeVar("T")
U = TypeVar("U")
Item = Row | LoadedRow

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
    if not rows or (_are_plain_files(job, rows[0]) and _can_travel(job)):
        return _compute(_Work(job, work, vocabulary), rows)
    load = functools.partial(load_row, job, vocabulary=vocabulary)
    loaded = parallel.fetch(load, rows, reads_ahead(job)) if job.slow_files else map(load, rows)
    return for_each_loaded(job, loaded, work)


def reads_ahead(job: Job) -> int:
    return max(4, min(parallel.CONCURRENT_READS, _PREFETCH_BYTES // max(job.source_bytes, 1)))


def for_each_loaded(
    job: Job, rows: Iterable[LoadedRow], work: Callable[[Job, LoadedRow], T]
) -> Iterator[T]:
    return _compute(_Work(job, work, Vocabulary()), rows)


@dataclass(frozen=True)
class _Work(Generic[T]):
    job: Job
    function: Callable[[Job, LoadedRow], T]
    vocabulary: Vocabulary

    def load(self, item: Item) -> LoadedRow:
        return item if isinstance(item, LoadedRow) else load_row(self.job, item, self.vocabulary)

    def __call__(self, item: Item) -> T:
        loaded = self.load(item)
        admission.current().start(loaded.origin)
        try:
            return self.function(self.job, loaded)
        except MemoryError:
            raise _out_of_memory(loaded) from None

    def after_failure(self, item: Item, failure: Exception) -> T:
        """Returns the result for a row whose files must not be decoded here."""
        loaded = self.load(item)
        is_crash = isinstance(failure, processes.Died) and not failure.lacked_memory
        if is_crash and self.job.code and not _failure_in_decoding(self.job, loaded):
            raise DataError(
                f"Row {loaded.row.place} ({loaded.row.id}): {self.job.code.name} ends its process, "
                "on a file that decodes. Mend it, or raise shardwright.Skip for such rows."
            )
        if not isinstance(failure, processes.Died):
            loaded.problem = Reject("decoder_hung", "Decoding it does not end. Replace the file.")
        elif failure.lacked_memory:
            raise _out_of_memory(loaded)
        else:
            detail = f"It crashes the decoder ({failure.cause}). Replace the file."
            loaded.problem = Reject("decoder_crashed", detail)
        loaded.stamps.append(loaded.problem.reason)  # No rerun takes this verdict on trust.
        return self.function(self.job, loaded)


def _compute(work: _Work[T], items: Iterable[Item]) -> Iterator[T]:
    job = work.job
    size = max(job.source_bytes, job.sample_bytes)
    if not processes.are_possible():
        return parallel.compute(work, items, job.workers, size)
    if _can_travel(job):
        each_batch = functools.partial(_in_a_child, work, _packed(work))
        return parallel.in_batches(each_batch, items, job.workers, size)

    def tried_first(item: Item) -> T:
        """The user's own objects stay in this process, so a child only tries the files first."""
        failure = _failure_in_decoding(job, loaded := work.load(item))
        return work.after_failure(loaded, failure) if failure else work(loaded)

    return parallel.compute(tried_first, items, job.workers, size)


def _in_a_child(work: _Work[T], packed: bytes, batch: list[Item]) -> list[T]:
    results = _guarded(work.job.token, packed, batch)
    return [
        work.after_failure(item, result) if isinstance(result, Exception) else result
        for item, result in zip(batch, results, strict=True)
    ]


def _guarded(token: str, packed: bytes, batch: list[U]) -> list[Any]:
    """Returns each item's result, or the failure with which it ends a child again and again."""
    try:
        return processes.call(token, _run, packed, pickle.dumps(batch))
    except (processes.Died, DecoderHung):
        return [_tried_alone(token, packed, item) for item in batch]


def _tried_alone(token: str, packed: bytes, item: object) -> object:
    batch = pickle.dumps([item])
    try:
        with contextlib.suppress(processes.Died):
            return processes.call(token, _run, packed, batch)[0]
        # An earlier file may have damaged that child's memory.
        return processes.call_alone(token, _run, packed, batch)[0]
    except (processes.Died, DecoderHung) as failure:
        return failure


def _failure_in_decoding(job: Job, loaded: LoadedRow) -> Exception | None:
    """Decodes a row's files in a child and does nothing else, to see whether that survives."""
    trial = _packed(functools.partial(_decode_files, job.recipe.features.max_pixels))
    failure: Exception | None = _guarded(job.token, trial, [(loaded.origin, loaded.files)])[0]
    return failure


def _packed(function: object) -> bytes:
    return bytes(cloudpickle.dumps((function, account.impersonate)))


@functools.lru_cache(4)
def _unpacked(packed: bytes) -> tuple[Callable[[object], object], str]:
    found: tuple[Callable[[object], object], str] = pickle.loads(packed)
    return found


def _run(packed: bytes, batch: bytes) -> list[object]:
    """Runs in the child. The items come last, since reopening a TIFF needs the job's account."""
    function, account.impersonate = _unpacked(packed)
    items = pickle.loads(batch)
    return parallel.on_one_thread(lambda: list(parallel.compute(function, items, 1)))


def _decode_files(max_pixels: int, item: tuple[str, dict[str, bytes]]) -> None:
    name, files = item
    admission.current().start(name)
    for data in files.values():
        with contextlib.suppress(Exception):  # The row's own work will meet the same fault.
            open_picture(data, max_pixels).decode(1)


def _can_travel(job: Job) -> bool:
    """False for a function from Python, which may keep state, or a feature of the user's own."""
    return job.recipe.features.are_built_in and not (job.code and job.code.token)


def _are_plain_files(job: Job, row: Row) -> bool:
    """A child reads those itself. Open archives and connections stay in this process."""
    with contextlib.suppress(Reject):
        paths = [row.record.path] if row.record else job.paths(row).values()
        return not job.slow_files and all(isinstance(storage.at(p), LocalStore) for p in paths)
    return False


def _in_order(
    job: Job,
    arrived: Generator[tuple[int, LoadedRow], None, None],
    work: Callable[[Job, LoadedRow], T],
) -> Iterator[T]:
    positions = collections.deque[int]()

    def rows() -> Iterator[LoadedRow]:
        for position, loaded in arrived:
            positions.append(position)
            yield loaded

    with contextlib.closing(arrived), disk_errors(tempfile.gettempdir()):
        results = for_each_loaded(job, rows(), work)
        yield from reorder.in_order((positions.popleft(), result) for result in results)


def _out_of_memory(loaded: LoadedRow) -> ShardwrightError:
    return ShardwrightError(
        f"Memory ran out on {loaded.origin}, which may well be sound. Give the job more memory, "
        "or leave such images out with a smaller --max-pixels."
    )
