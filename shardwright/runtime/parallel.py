"""Ordered, bounded work on thread pools that a whole process shares."""

import collections
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

CONCURRENT_READS = 32
_BYTES_IN_FLIGHT = 128 << 20  # For each thread.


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
    threads = workers or usable_cores()
    tasks = _ordered(
        lambda chunk: [work(item) for item in chunk],
        chunked(items, items_per_task(item_bytes)),
        _pool("compute", threads, os.getpid()),
        window=max(2, min(2 * threads + 1, int(_BYTES_IN_FLIGHT * threads / max(item_bytes, 1)))),
    )
    return itertools.chain.from_iterable(tasks)


def fetch(
    read: Callable[[T], U], items: Iterable[T], window: int = CONCURRENT_READS
) -> Iterator[U]:
    """Maps `read` over `items` with up to `window` requests under way."""
    return _ordered(read, items, _pool("fetch", CONCURRENT_READS, os.getpid()), window)


@functools.cache
def _pool(purpose: str, threads: int, _pid: int) -> ThreadPoolExecutor:
    # Keyed by process, because threads do not survive a fork.
    return ThreadPoolExecutor(threads, thread_name_prefix=f"shardwright-{purpose}")


def _ordered(
    work: Callable[[T], U], items: Iterable[T], pool: ThreadPoolExecutor, window: int
) -> Iterator[U]:
    pending: collections.deque[Future[U]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
