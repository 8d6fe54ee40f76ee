"""Ordered, bounded work on thread pools that a whole process shares."""

import collections
import functools
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from shardwright.errors import DecoderHung
from shardwright.runtime import admission

T = TypeVar("T")
U = TypeVar("U")

CONCURRENT_READS = 32
_BYTES_IN_FLIGHT = 128 << 20  # For each thread.

_SECONDS_OF_A_PAUSE = 3.0

_own = threading.local()


def usable_cores() -> int:
    """The cores this process may use, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores or 1


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def items_per_task(item_bytes: float) -> int:
    """Small items share a task, so that handing it to a thread costs less than doing it."""
    return max(1, min(32, int(600_000 / max(item_bytes, 1))))


def compute(
    work: Callable[[T], U], items: Iterable[T], workers: int | None, item_bytes: float = 1e6
) -> Iterator[U]:
    """Maps `work` over `items` on `workers` threads, however many streams call at once."""
    if ticket := getattr(_own, "ticket", None):
        return (admission.run(ticket.renewed(), work, item) for item in items)
    running = set[admission.Ticket]()

    def run(chunk: list[T]) -> list[U]:
        running.add(ticket := admission.Ticket())
        try:
            return [admission.run(ticket.renewed(), work, item) for item in chunk]
        finally:
            running.discard(ticket)

    return in_batches(run, items, workers, item_bytes, functools.partial(_wait, running=running))


def in_batches(
    work: Callable[[list[T]], list[U]],
    items: Iterable[T],
    workers: int | None,
    item_bytes: float,
    wait: Callable[[Future[list[U]]], list[U]] = Future.result,
) -> Iterator[U]:
    """Like `compute`, for work that takes a few items at a time."""
    threads = workers or usable_cores()
    tasks = _ordered(
        work,
        chunked(items, items_per_task(item_bytes)),
        _pool("compute", threads, os.getpid()),
        max(2, min(2 * threads + 1, int(_BYTES_IN_FLIGHT * threads / max(item_bytes, 1)))),
        wait,
    )
    return itertools.chain.from_iterable(tasks)


def on_one_thread(work: Callable[..., U], *arguments: object) -> U:
    """Within `work`, `compute` hands nothing over: threads would only take turns at the GIL.

    The calling thread keeps the deadlines.
    """
    ticket = admission.Ticket()

    def run() -> U:
        _own.ticket = ticket
        return work(*arguments)

    return _wait(_pool("alone", 1, os.getpid()).submit(run), {ticket})


def _wait(future: Future[U], running: set[admission.Ticket]) -> U:
    asked = time.monotonic()
    while not futures.wait([future], 1).done:
        waited, asked = time.monotonic() - asked, time.monotonic()
        if waited > _SECONDS_OF_A_PAUSE:  # The process was stopped, and no decoder could work.
            for ticket in running.copy():
                ticket.since = ticket.since and asked
        if late := next((ticket for ticket in running.copy() if ticket.is_overdue()), None):
            admission.release(late)
            _pool.cache_clear()  # That thread is lost to its pool.
            raise DecoderHung(late.name)
    return future.result()


def fetch(
    read: Callable[[T], U], items: Iterable[T], window: int = CONCURRENT_READS
) -> Iterator[U]:
    """Maps `read` over `items` with up to `window` requests under way."""
    return _ordered(
        read, items, _pool("fetch", CONCURRENT_READS, os.getpid()), window, Future.result
    )


@functools.cache
def _pool(purpose: str, threads: int, _pid: int) -> ThreadPoolExecutor:
    # Keyed by process, because threads do not survive a fork.
    return ThreadPoolExecutor(threads, thread_name_prefix=f"shardwright-{purpose}")


def _ordered(
    work: Callable[[T], U],
    items: Iterable[T],
    pool: ThreadPoolExecutor,
    window: int,
    wait: Callable[[Future[U]], U],
) -> Iterator[U]:
    pending: collections.deque[Future[U]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= window:
                yield wait(pending.popleft())
        while pending:
            yield wait(pending.popleft())
    finally:
        for future in pending:
            future.cancel()
