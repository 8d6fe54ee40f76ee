"""Runs a function over batches on all cores, in order and in bounded memory.

Child processes escape the GIL, and one may crash without ending the job. Threads serve for work
that another process could not do. Callers say whether their work can move, and `choose` decides.
"""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from shardwright.errors import DecoderHung
from shardwright.runtime import memory, parallel, processes

T = TypeVar("T")
U = TypeVar("U")

BATCH_BYTES = 2_000_000
_MOST_ITEMS = 128
_BYTES_IN_FLIGHT = 128 << 20  # For each worker.
_SECONDS_OF_A_PAUSE = 3.0

_this_thread = threading.local()


def batch_size(item_bytes: float) -> int:
    """Returns how many items share a batch, so that handing it over costs less than its work."""
    return max(1, min(_MOST_ITEMS, int(BATCH_BYTES / max(item_bytes, 1))))


def each(work: Callable[[T], U], batch: Iterable[T]) -> list[U]:
    """Works through a batch, and gives each item its own share of memory and its own deadline."""
    reservation = getattr(_this_thread, "reservation", None) or memory.Reservation()
    results = [memory.run(reservation.renewed(), work, item) for item in batch]
    reservation.renewed()  # What follows is not under the last item's deadline.
    return results


@dataclass(frozen=True)
class Executor:
    """However many callers map at once, they share `workers` threads or processes."""

    workers: int

    def map(
        self,
        function: Callable[[T], U],
        batches: Iterable[T],
        batch_bytes: float = BATCH_BYTES,
        after_crash: Callable[[T], U] | None = None,
    ) -> Iterator[U]:
        """Yields each batch's result. `after_crash` gives it if the batch has ended a child."""
        raise NotImplementedError

    def map_items(
        self, work: Callable[[T], U], items: Iterable[T], item_bytes: float
    ) -> Iterator[U]:
        """Maps `work` over single items, which it puts into batches."""
        size = batch_size(item_bytes)
        batches = parallel.chunked(items, size)
        results = self.map(functools.partial(each, work), batches, size * item_bytes)
        return itertools.chain.from_iterable(results)

    def call(self, function: Callable[[T], U], batch: T) -> U:
        (result,) = self.map(function, [batch])
        return result

    def _window(self, batch_bytes: float) -> int:
        fitting = int(_BYTES_IN_FLIGHT * self.workers / max(batch_bytes, 1))
        return max(2, min(2 * self.workers + 1, fitting))


@dataclass(frozen=True)
class Threads(Executor):
    """The calling thread keeps the deadlines, and raises `DecoderHung` when one has passed."""

    def map(
        self,
        function: Callable[[T], U],
        batches: Iterable[T],
        batch_bytes: float = BATCH_BYTES,
        after_crash: Callable[[T], U] | None = None,
    ) -> Iterator[U]:
        if getattr(_this_thread, "reservation", None):  # It would wait for its own pool.
            return map(function, batches)
        running = set[memory.Reservation]()

        def run(batch: T) -> U:
            reservation = _this_thread.reservation = memory.Reservation()
            running.add(reservation)
            try:
                return memory.run(reservation, function, batch)
            finally:
                running.discard(reservation)

        threads, window = parallel.pool("compute", self.workers), self._window(batch_bytes)
        wait = functools.partial(_wait, running=running)
        return parallel.in_order(run, batches, threads, window, wait)


@dataclass(frozen=True)
class Processes(Executor):
    run_id: str
    setup: Callable[[], None]
    """A child calls it before it unpacks a batch."""

    def map(
        self,
        function: Callable[[T], U],
        batches: Iterable[T],
        batch_bytes: float = BATCH_BYTES,
        after_crash: Callable[[T], U] | None = None,
    ) -> Iterator[U]:
        packed = self.pack(function)

        def run(batch: T) -> U:
            try:
                result: U = processes.call(self.run_id, packed, batch)
            except (processes.Died, DecoderHung):
                if after_crash is None:
                    raise
                return after_crash(batch)
            return result

        threads = parallel.pool("children", self.workers)
        return parallel.in_order(run, batches, threads, self._window(batch_bytes))

    def pack(self, function: Callable[[T], U]) -> processes.PackedFunction:
        """Returns the function as a child runs it: on one thread, whose deadlines it keeps."""
        return processes.pack(functools.partial(Threads(1).call, function), self.setup)


def choose(
    workers: int | None, run_id: str, setup: Callable[[], None], *, portable: bool
) -> Executor:
    """Returns processes if they are possible and the work is `portable` to one, else threads."""
    workers = workers or parallel.usable_cores()
    if portable and processes.are_possible():
        return Processes(workers, run_id, setup)
    return Threads(workers)


def _wait(future: Future[U], running: set[memory.Reservation]) -> U:
    asked = time.monotonic()
    while not futures.wait([future], 1).done:
        waited, asked = time.monotonic() - asked, time.monotonic()
        if waited > _SECONDS_OF_A_PAUSE:  # The process was stopped, and no decoder could work.
            for reservation in running.copy():
                reservation.since = reservation.since and asked
        if late := next((one for one in running.copy() if one.is_overdue()), None):
            memory.release(late)
            parallel.forget_pools()
            raise DecoderHung(late.name)
    return future.result()
