"""Admits work to the threads by the memory that it will need, and gives it a deadline.

A decoder calls `reserve` when it has read a header. The memory is given back when its row is done.
"""

import contextlib
import ctypes
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from shardwright.runtime import environment, watchdog

T = TypeVar("T")
U = TypeVar("U")

_BUDGET = 768 << 20
_NEGLIGIBLE = 64 << 10
_SHARE = 128 << 20
_LARGE = 256 << 20
_BYTES_A_SECOND = 2e6  # Slower than any sound decoder, even on a crowded machine.

_changed = threading.Condition()
_holders: list["Ticket"] = []
_current = threading.local()
_shares: "_Shares | None" = None


@dataclass(eq=False)
class Ticket:
    name: str = ""
    """What is being worked on. Work without a name has no deadline."""
    alone: bool = False
    held: int = 0
    since: float | None = field(default_factory=time.monotonic)

    def renewed(self) -> "Ticket":
        """For the next item."""
        self.name, self.alone, self.since = "", False, time.monotonic()
        return self

    def start(self, name: str) -> None:
        """Starts the deadline for decoding the files that are so named."""
        self.name, self.since = name, time.monotonic()

    def is_overdue(self) -> bool:
        allowed = time_limit() + self.held / _BYTES_A_SECOND
        return bool(self.name and self.since and time.monotonic() - self.since > allowed)


class _Shares:
    """Divides the budget among child processes, which do not see each other's tickets.

    Each share is a lock on a file. Work that needs less than one share takes none.
    """

    def __init__(self, folder: str) -> None:
        import fasteners

        names = ("queue", *range(_BUDGET // _SHARE))
        self._queue, *self._locks = (fasteners.InterProcessLock(f"{folder}/{n}") for n in names)

    def take(self, size: float) -> None:
        wanted = min(len(self._locks), math.ceil(size / _SHARE)) if size > _SHARE else 0
        if wanted <= self._held():
            return
        self.give_back()  # Two that each waited for the other's shares would wait for ever.
        with contextlib.suppress(OSError), self._queue:
            while self._held() < wanted:
                free = (lock for lock in self._locks if not lock.acquired)
                if not any(lock.acquire(blocking=False) for lock in free):
                    time.sleep(0.01)

    def give_back(self) -> None:
        for lock in self._locks:
            if lock.acquired:
                lock.release()

    def _held(self) -> int:
        return sum(lock.acquired for lock in self._locks)


def time_limit() -> float:
    return environment.number("SHARDWRIGHT_DECODE_TIMEOUT", 60)


def current() -> Ticket:
    return getattr(_current, "ticket", None) or Ticket()


def run(ticket: Ticket, work: Callable[[T], U], item: T) -> U:
    outer, _current.ticket = getattr(_current, "ticket", None), ticket
    try:
        return work(item)
    finally:
        _current.ticket = outer
        if ticket.held > _LARGE:
            _return_freed_memory()
        if ticket.held or ticket.alone:
            release(ticket)


@contextlib.contextmanager
def without_deadline() -> Iterator[None]:
    """For a user's own code, which may take as long as it likes."""
    (ticket := current()).since = None
    try:
        with watchdog.suspended():
            yield
    finally:
        ticket.since = time.monotonic()


def reserve(size: float) -> None:
    """Waits for room. The oldest holder never waits, so that some work always goes on."""
    ticket: Ticket | None = getattr(_current, "ticket", None)
    if ticket is None or (size < _NEGLIGIBLE and not ticket.alone):
        return

    def fits() -> bool:
        if not _holders or _holders[0] is ticket:
            return True
        shared = not (ticket.alone or _holders[0].alone)
        return shared and sum(holder.held for holder in _holders) + size <= _BUDGET

    ticket.since = None
    if _shares:
        _shares.take(_BUDGET if ticket.alone else ticket.held + size)
    with _changed:
        _changed.wait_for(fits)
        if ticket not in _holders:
            _holders.append(ticket)
        ticket.held, ticket.since = ticket.held + int(size), time.monotonic()


def release(ticket: Ticket) -> None:
    with _changed:
        if ticket in _holders:
            _holders.remove(ticket)
            ticket.held = 0
            _changed.notify_all()
            if _shares:
                _shares.give_back()


def share_with_other_processes(folder: str) -> None:
    """From here on, large images wait for the others that use `folder`. One thread may work."""
    global _shares
    _shares = _Shares(folder)


def require_memory(size: int) -> None:
    """Codecs report a failed allocation as damage. This asks the system the same question."""
    try:
        mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError from error


def _return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so each would hold a large image's."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Other systems lack the call.
        ctypes.CDLL(None).malloc_trim(0)


def _reset() -> None:
    global _changed
    _changed = threading.Condition()
    _holders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
