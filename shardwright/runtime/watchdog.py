"""Ends a child process whose decoder hangs and holds the GIL, so that no Python can run there."""

import contextlib
import faulthandler
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

_LEAST_SECONDS = 10.0
_STATUS = 1  # faulthandler ends a process with it.


@dataclass
class _Timer:
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_set: bool = False
    suspensions: int = 0


_timer = _Timer()


def reset(seconds: float) -> None:
    """Ends this process unless it is called again in time. The timer itself needs no GIL."""
    with _timer.lock:
        if not _timer.suspensions:
            faulthandler.dump_traceback_later(_LEAST_SECONDS + seconds, exit=True, file=_nowhere())
            _timer.is_set = True


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    with _timer.lock:
        _timer.suspensions += 1
        if _timer.is_set:
            faulthandler.cancel_dump_traceback_later()
            _timer.is_set = False
    try:
        yield
    finally:
        with _timer.lock:
            _timer.suspensions -= 1


def has_fired(status: int, seconds: float) -> bool:
    """Tells that from a library's own `exit(1)`, by how long the child had worked."""
    return status == _STATUS and seconds > _LEAST_SECONDS - 2


@functools.cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)
