"""Child processes, which escape the GIL and may crash without ending the job.

They talk over pipes alone, and wait a minute for further work before they end. multiprocessing
would either fork a process that has threads, or run the user's script again.
"""

import atexit
import collections
import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import cloudpickle
import xxhash

from shardwright.errors import DecoderHung, ShardwrightError
from shardwright.runtime import child_main, progress, temporary, watchdog

_SECONDS_TO_END = 2.0
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP")
# Ctrl-C is for the launcher. A child stops when its pipes close.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from shardwright.runtime import child_main; child_main.serve(sys.argv[1])"
)


class PackedFunction(NamedTuple):
    """A function with all that it holds. It is sent to each child once, and known by its digest."""

    digest: bytes
    pickled: bytes


def pack(
    function: Callable[..., object], setup: Callable[[], None] | None = None
) -> PackedFunction:
    pickled = cloudpickle.dumps((function, setup))
    return PackedFunction(xxhash.xxh3_128_digest(pickled), pickled)


class Died(ShardwrightError):
    """A child ended before it had answered."""

    def __init__(self, status: int, stderr: bytes = b"") -> None:
        self.status = status
        self.cause = signal.Signals(-status).name if -32 < status < 0 else f"status {status:#x}"
        # The system kills a process that takes too much, and some libraries abort when refused.
        self.lacked_memory = (status < 0 and self.cause not in _CRASHES) or b"alloc" in stderr
        super().__init__(
            f"A worker process ended with {self.cause}. If memory ran out, use fewer --workers."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardwrightError, self.args


class _Forked:
    """A copy of this process that serves as a child, with the methods of `Popen` that we use."""

    def __init__(self) -> None:
        (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
        folder = _budget_folder().path
        self.returncode: int | None = None
        if (pid := os.fork()) == 0:
            try:
                os.dup2(their_input, 0)
                os.dup2(their_output, 1)
                for descriptor in (their_input, requests, answers, their_output):
                    os.close(descriptor)
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                child_main.serve(folder)
            finally:
                os._exit(child_main.FAILED)
        os.close(their_input)
        os.close(their_output)
        self._pid, self.stdin, self.stdout = (
            pid,
            os.fdopen(requests, "wb"),
            os.fdopen(answers, "rb"),
        )

    def poll(self) -> int | None:
        try:
            if self.returncode is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                self.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # Whoever started us ignores SIGCHLD, so the status is lost.
            self.returncode = 0
        return self.returncode

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)


def _spawned(errors: IO[bytes] | None = None) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-c", _START, _budget_folder().path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        env=os.environ | {"PYTHONPATH": _python_path(), "OPENBLAS_NUM_THREADS": "1"},
    )


class Child:
    def __init__(self, process: "subprocess.Popen[bytes] | _Forked") -> None:
        _watch_exit_and_fork()
        self._process = process
        self._run_id: str | None = None
        self._known = collections.deque[bytes](maxlen=child_main.FUNCTIONS_KEPT)
        for pipe in filter(None, (process.stdin, process.stdout)):
            _widen(pipe)
        self.python_path, self.idle_since = _python_path(), time.monotonic()

    @property
    def is_usable(self) -> bool:
        is_recent = time.monotonic() - self.idle_since < child_main.IDLE_SECONDS - 10
        return is_recent and self._process.poll() is None and self.python_path == _python_path()

    def ask(self, run_id: str, function: PackedFunction, arguments: object) -> Any:
        """Returns what the function returns there, or raises what it raises, or `Died`."""
        to, answers = self._process.stdin, self._process.stdout
        assert to and answers
        if self._run_id is None:
            self._await_start(answers)
        # A child may serve many jobs, and each may have its own settings and working folder.
        context = None if run_id == self._run_id else (dict(os.environ), os.getcwd())
        pickled = None if function.digest in self._known else function.pickled
        if pickled:
            self._known.append(function.digest)
        self._run_id = run_id
        request = [
            pickle.dumps((run_id, context, function.digest, pickled), -1),
            pickle.dumps(arguments, -1),
        ]
        started = time.monotonic()
        try:
            while request:  # Large arguments are not held while the child works.
                to.write(len(request[0]).to_bytes(child_main.SIZE_BYTES))
                to.write(request.pop(0))
            to.flush()
            while (answer := pickle.load(answers))[0] == "count":
                progress.of(run_id).advance(answer[1])
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._died(time.monotonic() - started) from None
        self.idle_since = time.monotonic()
        if answer[0] == "error":
            raise answer[1]
        return answer[1]

    def dismiss(self) -> int:
        """Returns its exit status."""
        self.close_pipes()
        deadline = time.monotonic() + _SECONDS_TO_END
        while (status := self._process.poll()) is None:
            if time.monotonic() > deadline:  # A decoder hangs.
                self._process.kill()
            time.sleep(0.002)
        return status

    def close_pipes(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()

    def _await_start(self, answers: IO[bytes]) -> None:
        while not (line := answers.readline()).endswith(child_main.READY):  # Python may print.
            if not line:
                raise ShardwrightError(
                    "A worker process could not start. If memory ran out, use fewer --workers."
                )

    def _died(self, seconds: float) -> Exception:
        status = self.dismiss()
        if status == child_main.FAILED:  # No file is to blame for that.
            return ShardwrightError(str(Died(status)))
        return DecoderHung("a file") if watchdog.has_fired(status, seconds) else Died(status)


_idle: list[Child] = []


def are_possible() -> bool:
    """False in a child, which works alone, and where Python is embedded in another program."""
    return bool(sys.executable) and not child_main.is_serving


def fork_ahead(count: int) -> None:
    """Makes children that need not import what this process has, which takes half a second.

    That is safe only on Linux, and in a process that has yet to start a thread.
    """
    if sys.platform == "linux" and are_possible() and threading.active_count() == 1:
        for _ in range(count):
            _idle.append(Child(_Forked()))


def call(run_id: str, function: PackedFunction, *arguments: object) -> Any:
    """Runs the function in a child. There are as many children as threads that call at once."""
    child = _take()
    try:
        result = child.ask(run_id, function, arguments)
    except BaseException:
        child.dismiss()  # It may hang, or be in the middle of an answer.
        raise
    _idle.append(child)
    return result


def call_alone(run_id: str, function: PackedFunction, *arguments: object) -> Any:
    """Runs the function in a new child, so that nothing else can be the cause if it dies."""
    with tempfile.TemporaryFile() as errors:
        child = Child(_spawned(errors))
        try:
            result = child.ask(run_id, function, arguments)
        except Died as death:
            errors.seek(0)
            raise Died(death.status, errors.read()) from None
        finally:
            child.dismiss()
    return result


def dismiss_all() -> None:
    for child in _idle:
        child.close_pipes()
    while _idle:
        _idle.pop().dismiss()
    if _budget_folder.cache_info().currsize:
        _budget_folder().close()
        _budget_folder.cache_clear()


def _widen(pipe: IO[bytes]) -> None:
    """Lets a pipe hold a whole batch, so that neither side waits for the other's every read."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # The system may allow less.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _take() -> Child:
    with contextlib.suppress(IndexError):
        while not (child := _idle.pop()).is_usable:
            child.dismiss()
        return child
    return Child(_spawned())


def _python_path() -> str:
    """Returns the PYTHONPATH with which a child imports what this process would."""
    return os.pathsep.join(path for path in sys.path if isinstance(path, str))


@functools.cache
def _budget_folder() -> temporary.Folder:
    """Returns the folder through which this process's children share one budget of memory."""
    return temporary.Folder()


@functools.cache
def _watch_exit_and_fork() -> None:
    atexit.register(dismiss_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_leave_to_the_parent)


def _leave_to_the_parent() -> None:
    while _idle:
        _idle.pop().close_pipes()
