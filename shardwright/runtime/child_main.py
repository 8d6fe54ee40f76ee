"""The main loop of a child process, which answers its parent's requests one at a time."""

import contextlib
import gc
import os
import pickle
import sys
import threading
import time
import traceback
from typing import IO, Any

from shardwright.errors import UsageError
from shardwright.runtime import memory, progress, watchdog

READY = b"shardwright is ready\n"
IDLE_SECONDS = 60.0
FAILED = 3
"""The status of a child whose own code has failed."""
SIZE_BYTES = 8
"""Each of the two parts of a request starts with its size."""
FUNCTIONS_KEPT = 20
"""The parent sends no function again that is among its last so many. Each open shard has one."""
GC_THRESHOLDS = (200_000, 20, 20)
"""Imports and rows make many objects and few cycles."""

_SECONDS_BETWEEN_COUNTS = 0.1

is_serving = False


class _Relay(progress.Progress):
    """Passes counts to the parent. Its write fails once that has gone, which ends the work."""

    pipe: IO[bytes]
    due = 0.0
    idle_since: float | None = None

    def advance(self, count: int = 1) -> None:
        self.done += count
        if time.monotonic() > self.due:
            self.flush()

    def flush(self) -> None:
        count, self.done, self.due = self.done, 0, time.monotonic() + _SECONDS_BETWEEN_COUNTS
        self.send(("count", count))

    def send(self, message: object) -> None:
        self.pipe.write(pickle.dumps(message, -1))
        self.pipe.flush()


def serve(budget_folder: str) -> None:
    global is_serving
    is_serving, relay = True, _Relay()
    relay.pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be taken for an answer.
    gc.set_threshold(*GC_THRESHOLDS)
    memory.share_with_other_processes(budget_folder)
    threading.Thread(target=_watch, args=(relay, os.getppid()), daemon=True).start()
    status, functions = FAILED, dict[bytes, Any]()
    try:
        relay.pipe.write(READY)
        relay.pipe.flush()
        while True:
            relay.idle_since = time.monotonic()
            if not (request := _read()):  # The parent has closed the pipe.
                break
            relay.idle_since = None
            _answer(relay, request, functions)
        status = 0
    finally:
        sys.stdout.flush()
        os._exit(status)  # An orderly exit would wait for a decoder that hangs.


def _read() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(SIZE_BYTES)))


def _answer(relay: _Relay, request: bytes, functions: dict[bytes, Any]) -> None:
    arguments = [_read()]
    try:
        run_id, context, digest, pickled = pickle.loads(request)
        if context:
            os.environ.clear()
            os.environ.update(context[0])
            os.chdir(context[1])
        progress.follow(run_id, relay)
        if pickled:
            if len(functions) == FUNCTIONS_KEPT:
                del functions[next(iter(functions))]
            functions[digest] = pickle.loads(pickled)
        function, setup = functions[digest]
        if setup:
            setup()  # Unpacking may reopen a large TIFF in a bucket, which needs the job's account.
        result = function(*pickle.loads(arguments.pop()))
        if relay.done:
            relay.flush()
        relay.send(("result", result))
    except Exception as error:
        error.add_note(traceback.format_exc())
        relay.send(("error", error))


def _watch(relay: _Relay, parent: int) -> None:
    """Ends a child that is not needed, or whose decoder hangs and holds the GIL."""
    while os.getppid() == parent:
        if (since := relay.idle_since) and time.monotonic() - since > IDLE_SECONDS:
            break
        # The job itself reports a bad time limit, and a lack of memory that keeps a thread out.
        with contextlib.suppress(UsageError, RuntimeError):
            watchdog.reset(4 * memory.time_limit())
        time.sleep(1)
    os._exit(0)
