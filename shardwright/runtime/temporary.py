"""Temporary folders that a later job removes if the process that made them was killed."""

import contextlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Self

_PREFIX, _LOCK = "shardwright-tmp-", ".in-use"
_SECONDS_TO_LOCK = 60.0  # A new folder has no lock for a moment.

_ours: set[Path] = set()


class Folder:
    """A temporary folder, which lasts until it is closed or collected, or the process ends."""

    def __init__(self) -> None:
        import fasteners

        remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        _ours.add(folder)
        # The system frees the lock when the process dies. It gets its name once it is held.
        lock = fasteners.InterProcessLock(unnamed := folder / f"{_LOCK}.new")
        lock.acquire()
        with contextlib.suppress(OSError):  # Windows renames no open file.
            unnamed.rename(folder / _LOCK)
        self.path = folder.as_posix()
        self.close = weakref.finalize(self, _remove, folder, lock.release, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def users_folder() -> str:
    """Returns the folder for the empty files by which one user's processes take turns."""
    user = os.getuid() if hasattr(os, "getuid") else ""
    return os.path.join(tempfile.gettempdir(), f"shardwright-locks-{user}")


def remove_abandoned() -> None:
    import fasteners

    # Closing a file frees this process's lock on it, so its own folders must not be tried.
    for folder in set(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")) - _ours:
        with contextlib.suppress(OSError, RuntimeError):  # It is another user's, or just gone.
            if not (folder / _LOCK).exists():
                if time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                    folder.rmdir()
            elif (lock := fasteners.InterProcessLock(folder / _LOCK)).acquire(blocking=False):
                shutil.rmtree(folder, ignore_errors=True)
                lock.release()
            elif lock.lockfile:  # fasteners leaves it open after a refusal.
                lock.lockfile.close()


def _remove(folder: Path, unlock: Callable[[], None], maker: int) -> None:
    if os.getpid() == maker:  # A forked child leaves its parent's folder alone.
        unlock()
        shutil.rmtree(folder, ignore_errors=True)
        _ours.discard(folder)
