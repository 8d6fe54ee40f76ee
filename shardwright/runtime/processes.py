"""Child processes for work that the GIL would hold to one core. They talk over pipes alone.

multiprocessing would either fork a process that has threads, or run the user's script again.
"""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from shardwright.errors import ShardwrightError
from shardwright.runtime import admission, progress

T = TypeVar("T")

SMALL_BYTES = 32_000
"""Of a file or record whose cost is mostly Python's."""
LEAST_ROWS = 4000
"""For fewer, starting a process takes longer than it saves."""

GC_THRESHOLDS = (200_000, 20, 20)
"""Imports and rows make many objects and few cycles."""

_SECONDS_BETWEEN_COUNTS = 0.1
_READY = b"shardwright is ready\n"
# Ctrl-C is for the launcher. A child stops when its pipes close.
_START = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from shardwright.runtime import processes; processes.serve()"
)

_idle: dict[str, list["subprocess.Popen[bytes]"]] = {}


@contextlib.contextmanager
def kept_for(token: str) -> Iterator[None]:
    """Between a job's calls, its children wait for more."""
    _idle[token] = []
    try:
        yield
    finally:
        for child in _idle.pop(token):
            _dismiss(child)


def call(token: str, work: Callable[..., T], *arguments: object) -> T:
    """Runs `work` in a child. There are as many children as threads that call at once."""
    try:
        child = _idle[token].pop()
    except LookupError:
        child = _start()
    with contextlib.ExitStack() as stack:
        stack.callback(_dismiss, child)
        result: T = _ask(child, token, work, arguments)
        if (waiting := _idle.get(token)) is not None:
            stack.pop_all()
            waiting.append(child)
    return result


def environment() -> dict[str, str]:
    """In which a child imports what this process would."""
    paths = os.pathsep.join(path for path in sys.path if isinstance(path, str))
    return os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}


def _start() -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-W", "ignore", "-c", _START]
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()
    )
    assert child.stdout
    while (line := child.stdout.readline()) and not line.endswith(_READY):
        pass  # Python's own start may print.
    return child


def _ask(child: "subprocess.Popen[bytes]", token: str, work: object, arguments: object) -> Any:
    assert child.stdin and child.stdout
    try:
        _send(child.stdin, (token, work, arguments))
        while (answer := pickle.load(child.stdout))[0] == "count":
            progress.of(token).advance(answer[1])
    except (EOFError, OSError, pickle.UnpicklingError):
        _dismiss(child)
        raise ShardwrightError(
            f"A worker process ended with status {child.returncode}. If memory ran out, use fewer "
            "--workers. Otherwise run the command again, which tries the images it held apart."
        ) from None
    if answer[0] == "error":
        raise answer[1]
    return answer[1]


def _dismiss(child: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (child.stdin, child.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
    try:
        child.wait(2)
    except subprocess.TimeoutExpired:  # A decoder hangs.
        child.kill()
        child.wait()


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class _Relay(progress.Progress):
    """Its write fails once the launcher has gone, which ends the work."""

    pipe: IO[bytes]
    due = 0.0

    def advance(self, count: int = 1) -> None:
        self.done += count
        if time.monotonic() > self.due:
            self.flush()

    def flush(self) -> None:
        count, self.done, self.due = self.done, 0, time.monotonic() + _SECONDS_BETWEEN_COUNTS
        _send(self.pipe, ("count", count))


def serve() -> None:
    relay = _Relay()
    relay.pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be taken for an answer.
    gc.set_threshold(*GC_THRESHOLDS)
    admission.share_with_other_processes()
    with contextlib.suppress(EOFError, BrokenPipeError), relay.pipe:
        relay.pipe.write(_READY)
        relay.pipe.flush()
        while True:
            token, work, arguments = pickle.load(sys.stdin.buffer)
            progress.follow(token, relay)
            try:
                answer = "result", work(*arguments)
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = "error", error
            relay.flush()
            _send(relay.pipe, answer)
            del answer, arguments
