"""How a job runs. Nothing here changes a byte of its result."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.runtime import executor
from shardwright.runtime.executor import Executor
from shardwright.storage import account, archives
from shardwright.storage.archives import unpacking

_MACHINE = os.urandom(8).hex()


class JobFile(NamedTuple):
    path: str
    sha256: str


def _this_process() -> tuple[str, int]:
    return _MACHINE, os.getpid()


@dataclass(frozen=True)
class Resources:
    workers: int | None = None
    """The threads or child processes of each worker. None stands for one a core."""
    spill_folder: str | None = None
    """The folder in which a shuffle's values wait. Without one they travel through the runner."""
    job_file: JobFile | None = None
    """The file that holds the job, if it is not to be pickled into each step of the graph."""

    source_bytes: int = 0
    """About how much is read for one row."""
    source_rows: int = 0
    """A rough guess at how many rows the source has, from which an update counts its buckets."""
    plain_files: bool = False
    """All that the job reads lies on this disk and in no archive, so any process can read it."""
    slow_files: bool = False
    from_web: bool = False

    unpack_folder: str = field(default_factory=lambda: unpacking.folder)
    name_encoding: str = field(default_factory=lambda: unpacking.name_encoding)
    impersonate: str = field(default_factory=lambda: account.impersonate)
    variables: dict[str, str] = field(default_factory=account.carried_variables)
    """Endpoints, timeouts and billing, as the launcher's environment gives them."""
    launcher: tuple[str, int] = field(default_factory=_this_process)

    def install(self) -> None:
        """Gives this process's stores the launcher's settings. Workers call it before they work."""
        if self.launcher != _this_process():
            os.environ.update(self.variables)
            account.impersonate, unpacking.folder = self.impersonate, self.unpack_folder
            archives.read_names_as(self.name_encoding)

    def executor(self, run_id: str, *, portable: bool) -> Executor:
        return executor.choose(self.workers, run_id, self.install, portable=portable)
