"""Admits work to the threads by the memory that it will need, and gives it a deadline.

A decoder calls `reserve` when it has read a header. The memory is given back when its row is done.
"""

import contextlib
import ctypes
import functools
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
_BYTES_A_SECOND = 2e6  # Slower than any working decoder, even on a crowded machine.

_changed = threading.Condition()
_holders: list["Reservation"] = []
_current = threading.local()
_shares: "_Shares | None" = None


@dataclass(eq=False)
class Reservation:
    name: str = ""
    """The name of the files that are being decoded. Work without a name has no deadline."""
    alone: bool = False
    held: int = 0
    since: float | None = field(default_factory=time.monotonic)

    def renewed(self) -> "Reservation":
        """Returns itself, made ready for the next item."""
        self.name, self.alone, self.since = "", False, time.monotonic()
        return self

    def start(self, name: str) -> None:
        """Starts the deadline for decoding the files that are so named."""
        self.name, self.since = name, time.monotonic()

    def is_overdue(self) -> bool:
        allowed = time_limit() + self.held / _BYTES_A_SECOND
        return bool(self.name and self.since and time.monotonic() - self.since > allowed)


class _Shares:
    """Divides the budget among child processes, which do not see each other's reservations.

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


def current() -> Reservation:
    return getattr(_current, "reservation", None) or Reservation()


def run(reservation: Reservation, work: Callable[[T], U], item: T) -> U:
    outer, _current.reservation = getattr(_current, "reservation", None), reservation
    try:
        return work(item)
    finally:
        _current.reservation = outer
        if reservation.held > _LARGE:
            _return_freed_memory()
        if reservation.held or reservation.alone:
            release(reservation)


@contextlib.contextmanager
def without_deadline() -> Iterator[None]:
    """Lifts the deadline for a user's own code, which may take as long as it likes."""
    (reservation := current()).since = None
    try:
        with watchdog.suspended():
            yield
    finally:
        reservation.since = time.monotonic()


def renew_deadline() -> None:
    """Tells that decoding has got on, so that a long video is not taken for a hung decoder."""
    if (reservation := current()).since:
        reservation.since = time.monotonic()


def start_next_frame() -> None:
    """Gives back what the last frame has reserved, which would add up over a video."""
    if (reservation := current()).held and not reservation.alone:
        release(reservation)
    renew_deadline()


def reserve(size: float) -> None:
    """Waits for room. The oldest holder never waits, so that some work always goes on."""
    reservation: Reservation | None = getattr(_current, "reservation", None)
    if reservation is None or (size < _NEGLIGIBLE and not reservation.alone):
        return

    def fits() -> bool:
        if not _holders or _holders[0] is reservation:
            return True
        shared = not (reservation.alone or _holders[0].alone)
        return shared and sum(holder.held for holder in _holders) + size <= _BUDGET

    _watch_fork()
    reservation.since = None
    if _shares:
        _shares.take(_BUDGET if reservation.alone else reservation.held + size)
    with _changed:
        _changed.wait_for(fits)
        if reservation not in _holders:
            _holders.append(reservation)
        reservation.held, reservation.since = reservation.held + int(size), time.monotonic()


def release(reservation: Reservation) -> None:
    with _changed:
        if reservation in _holders:
            _holders.remove(reservation)
            reservation.held = 0
            _changed.notify_all()
            if _shares:
                _shares.give_back()


def share_with_other_processes(folder: str) -> None:
    """Makes large images wait for the other processes that use `folder`. One thread may work."""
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


@functools.cache
def _watch_fork() -> None:
    """A forked child must not wait for the reservations of threads that stayed in its parent."""

    def reset() -> None:
        global _changed
        _changed = threading.Condition()
        _holders.clear()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
