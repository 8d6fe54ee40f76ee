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


def fetch(
    read: Callable[[T], U], items: Iterable[T], window: int = CONCURRENT_READS
) -> Iterator[U]:
    """Maps `read` over `items` with up to `window` requests under way."""
    return in_order(read, items, pool("fetch", CONCURRENT_READS), window)


def pool(purpose: str, threads: int) -> ThreadPoolExecutor:
    """Returns the threads that all callers with this purpose share."""
    return _pool(purpose, threads, os.getpid())  # Threads do not survive a fork.


def forget_pools() -> None:
    """Makes later callers get new threads, since one that hangs is lost to its pool."""
    _pool.cache_clear()


@functools.cache
def _pool(purpose: str, threads: int, _pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix=f"shardwright-{purpose}")


def in_order(
    work: Callable[[T], U],
    items: Iterable[T],
    threads: ThreadPoolExecutor,
    window: int,
    wait: Callable[[Future[U]], U] = Future.result,
) -> Iterator[U]:
    """Yields the results in the order of `items`, of which up to `window` are under way."""
    pending: collections.deque[Future[U]] = collections.deque()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) >= window:
                yield wait(pending.popleft())
        while pending:
            yield wait(pending.popleft())
    finally:
        for future in pending:
            future.cancel()
