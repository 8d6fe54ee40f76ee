"""Remembers which files were being decoded when a process died, and tries those apart.

Each process keeps a small mapped file with a slot for each thread, which outlives a crash. The
next job on this machine decodes the rows named there in a process of their own.
"""

import atexit
import contextlib
import functools
import getpass
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import xxhash

from shardwright.errors import Reject, ShardwrightError
from shardwright.runtime import admission, processes

T = TypeVar("T")

HUNG = 75
_SLOT, _SLOTS = 16, 1024
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")
_TRY_ONE = "import pickle, sys; work, arguments = pickle.load(sys.stdin.buffer); work(*arguments)"


class _Slots:
    def __init__(self, folder: Path) -> None:
        self.path, self.free = (
            folder / f"{os.getpid()}-{uuid.uuid4().hex}.busy",
            list(range(_SLOTS)),
        )
        with open(self.path, "xb+") as file:
            file.write(bytes(_SLOT * _SLOTS))
            file.flush()
            self.memory = mmap.mmap(file.fileno(), 0)
        atexit.register(forget)


_slots: dict[int, _Slots | None] = {}
_lock, _trying = threading.Lock(), threading.Lock()


def decode(name: str, work: Callable[..., T], *arguments: object) -> T:
    """Runs `work`, and notes meanwhile whose files it decodes."""
    slots, ticket = _own_slots(), admission.current()
    at = slots.free.pop() * _SLOT if slots and slots.free else None
    if slots and at is not None:
        slots.memory[at : at + _SLOT] = _key(name)
    ticket.name, ticket.since = name, time.monotonic()
    try:
        return work(*arguments)
    finally:
        ticket.name = ""
        if slots and at is not None:
            slots.memory[at : at + _SLOT] = bytes(_SLOT)
            slots.free.append(at // _SLOT)


def accuse(name: str) -> None:
    with contextlib.suppress(OSError):
        (_folder() / _key(name).hex()).touch()


def is_suspect(name: str, token: str) -> bool:
    known = _suspects(token)
    return bool(known) and _key(name).hex() in known


def verdict(
    name: str, token: str, work: Callable[..., object], *arguments: object
) -> Reject | None:
    """Many rows may name one file, which a job tries once."""
    with _trying:
        known = _verdicts(token)
        if name not in known:
            try:
                _try_apart(name, work, *arguments)
                known[name] = None
                _suspects(token).discard(_key(name).hex())
            except Reject as reject:
                known[name] = reject
        return known[name]


@functools.lru_cache(4)
def _verdicts(_token: str) -> dict[str, Reject | None]:
    return {}


def _try_apart(name: str, work: Callable[..., object], *arguments: object) -> None:
    """Raises `Reject` if `work` crashes or hangs in a process of its own."""
    print(f"warning: A run ended while decoding {name!r}. Trying it apart.", file=sys.stderr)
    command, task = [sys.executable, "-c", _TRY_ONE], pickle.dumps((work, arguments))
    try:
        # The child keeps its own deadline. This one is for a decoder that holds the GIL.
        timeout = 10 + 15 * admission.time_limit()
        done = subprocess.run(
            command, input=task, env=processes.environment(), capture_output=True, timeout=timeout
        )
        status, said = done.returncode, done.stderr
    except subprocess.TimeoutExpired:
        status, said = HUNG, b""
    if status == HUNG:
        raise Reject("decoder_hung", "Decoding it does not end. Replace the file.")
    if status < 0 or status > 1 << 30:  # A signal, or one of Windows's exceptions.
        cause = signal.Signals(-status).name if status < 0 else f"status {status:#x}"
        if (status < 0 and cause not in _CRASHES) or b"alloc" in said:
            raise out_of_memory(name)
        raise Reject("decoder_crashed", f"It crashes the decoder ({cause}). Replace the file.")
    (_folder() / _key(name).hex()).unlink(missing_ok=True)


def out_of_memory(name: str) -> ShardwrightError:
    return ShardwrightError(
        f"Memory ran out on {name}, which may well be sound. Give the job more memory, or leave "
        "such images out with a smaller --max-pixels."
    )


def forget() -> None:
    """At an orderly end, whatever is still being decoded is no suspect."""
    if slots := _slots.get(os.getpid()):
        with contextlib.suppress(OSError):
            slots.path.unlink()


def _key(name: str) -> bytes:
    return xxhash.xxh3_128_digest(name.encode(errors="backslashreplace"))


def _folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"shardwright-decoding-{user}")
    folder.mkdir(0o700, exist_ok=True)
    return folder


def _own_slots() -> _Slots | None:
    if (pid := os.getpid()) not in _slots:
        with _lock:
            try:
                _slots[pid] = _slots.get(pid) or _Slots(_folder())
            except OSError:  # A crash then goes unexplained, which is no reason to stop.
                _slots[pid] = None
    return _slots[pid]


@functools.lru_cache(4)
def _suspects(_token: str) -> set[str]:
    own = _own_slots()
    with _lock, contextlib.suppress(OSError, ValueError):
        for path in _folder().glob("*.busy"):
            if own and path != own.path and not _is_running(int(path.name.partition("-")[0])):
                data = path.read_bytes()
                for key in {data[at : at + _SLOT] for at in range(0, len(data), _SLOT)} - {
                    bytes(_SLOT)
                }:
                    (path.parent / key.hex()).touch()
                path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        return {name for name in os.listdir(_folder()) if "." not in name}
    return set()


def _is_running(pid: int) -> bool:
    if pid == os.getpid() or os.name != "posix":  # Containers give each run the same number.
        return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
