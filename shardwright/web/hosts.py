"""Runs downloads with a limit for each host, so that a slow one keeps only its own rows waiting."""

import collections
import functools
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from shardwright.runtime import environment

_THREADS = 128
_FIRST_LIMIT = 8
_SILENCES, _SECONDS_GIVEN_UP = 16, 60.0
_HOSTS_KEPT = 50_000
_AUTHORITY = re.compile(r"\w+://(?:[^/?#]*@)?([^/?#]*)")

_lock = threading.Lock()
_hosts: dict[str, "Host"] = {}


class Host:
    """One host's downloads.

    Their limit grows while it delivers, and halves when it asks to pause.
    """

    def __init__(self) -> None:
        self._most = max(1, int(environment.number("SHARDWRIGHT_HOST_CONNECTIONS", 64)))
        self._limit, self.active = float(min(_FIRST_LIMIT, self._most)), 0
        self._waiting = collections.deque[Callable[[], None]]()
        self._not_before = self._given_up_until = 0.0
        self._silences, self._reason = 0, ""

    def submit(self, task: Callable[[], None]) -> None:
        with _lock:
            self._waiting.append(task)
            self._start()

    def wait(self) -> None:
        while (left := self._not_before - time.monotonic()) > 0:
            time.sleep(left)

    def slow_down(self, seconds: float) -> None:
        with _lock:
            self._limit = max(1.0, self._limit / 2)
            self._not_before = max(self._not_before, time.monotonic() + seconds)

    def note(self, silence: str | None, *, succeeded: bool = False) -> None:
        """`silence` is the reason, where the host as a whole did not serve a download."""
        with _lock:
            self._silences = self._silences + 1 if silence else 0
            if silence and self._silences >= _SILENCES:
                self._reason, self._given_up_until = silence, time.monotonic() + _SECONDS_GIVEN_UP
            elif not silence:
                self._given_up_until = 0.0
                self._limit = min(self._most, self._limit + succeeded)

    def given_up(self) -> str | None:
        return self._reason if time.monotonic() < self._given_up_until else None

    def _start(self) -> None:
        while self._waiting and self.active < int(self._limit):
            self.active += 1
            _pool(os.getpid()).submit(self._run, self._waiting.popleft())

    def _run(self, task: Callable[[], None]) -> None:
        try:
            task()
        finally:
            with _lock:
                self.active -= 1
                self._start()


def of(url: str) -> Host:
    name = found[1].lower() if (found := _AUTHORITY.match(url)) else ""
    with _lock:
        if name not in _hosts and len(_hosts) % _HOSTS_KEPT == _HOSTS_KEPT - 1:
            _forget_idle()
        return _hosts.get(name) or _hosts.setdefault(name, Host())


def forget() -> None:
    """A new job asks every host afresh."""
    with _lock:
        _forget_idle()


def _forget_idle() -> None:
    for name in [name for name, host in _hosts.items() if not host.active]:
        del _hosts[name]


@functools.cache
def _pool(_pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="shardwright-web")
