"""Live counts of a job that runs in this process. On a remote worker nobody is watching."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardwright.errors import ShardwrightError

_SECONDS_BETWEEN_LINES = 30.0


@dataclass
class Progress:
    total: int | None = None
    done: int = 0
    stopped: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, count: int = 1) -> None:
        """Counts finished work. It raises once the launcher has gone, which ends the thread."""
        if self.stopped.is_set():
            raise ShardwrightError("The job was stopped.")
        with self._lock:
            self.done += count


_jobs: dict[str, Progress] = {}


def of(run_id: str) -> Progress:
    return _jobs.get(run_id) or Progress()


def follow(run_id: str, progress: Progress) -> None:
    _jobs[run_id] = progress


@contextlib.contextmanager
def watching(run_id: str, verb: str, unit: str, *, show: bool) -> Iterator[None]:
    """Shows a bar on a terminal or in a notebook and plain lines elsewhere, on standard error."""
    progress = _jobs[run_id] = Progress()
    redraws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    display = threading.Thread(
        target=_bar if redraws else _lines, args=(progress, verb, unit), daemon=True
    )
    if show:
        display.start()
    try:
        yield
    finally:
        progress.stopped.set()
        if show:
            display.join()


def _bar(progress: Progress, verb: str, unit: str) -> None:
    """A notebook keeps its bar, and a terminal clears it for the summary."""
    from tqdm import tqdm

    stays = not sys.stderr.isatty()
    with tqdm(desc=verb, unit=f" {unit}", dynamic_ncols=not stays, leave=stays, miniters=0) as bar:
        is_over = False
        while not is_over:
            is_over, bar.total = progress.stopped.wait(0.1), progress.total
            bar.update(progress.done - bar.n)


def _lines(progress: Progress, verb: str, unit: str) -> None:
    print(f"{verb} ...", file=sys.stderr)
    started = time.monotonic()
    while not progress.stopped.wait(_SECONDS_BETWEEN_LINES):
        print(_line(progress, verb, unit, time.monotonic() - started), file=sys.stderr, flush=True)


def _line(progress: Progress, verb: str, unit: str, seconds: float) -> str:
    done, total = progress.done, progress.total
    now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    of_total = f" of {total:,}" if total else ""
    left = f", {_duration(max(0, total - done) * seconds / done)} left" if total and done else ""
    counted = f"{done:,}{of_total} {unit} in {_duration(seconds)}"
    return f"{now} {verb}: {counted}, {done / seconds:,.1f}/s{left}"


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
