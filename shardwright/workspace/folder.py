"""An output's working folder. docs/dataflow.md explains the protocol that it serves.

settings.json   the state: the settings, the run that holds the output, and any swap under way
runs/RUN/       that run's plan, history, receipts and ledgers, and files that wait for the swap
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.errors import Busy, UsageError
from shardwright.job.model import Job, Output
from shardwright.job.summary import Summary
from shardwright.planning.plan import Plan, ShardId
from shardwright.runtime import parallel
from shardwright.storage.base import Checksum, WritableStore, checksum_of
from shardwright.storage.local import is_draft
from shardwright.workspace.receipt import Receipt
from shardwright.workspace.settings import Settings, digest

T = TypeVar("T")

_STATE, _LOCK, _RUNS = "settings.json", "lock", "runs"
_STAGED, _PLACED = ".staged", ".placed"
HISTORY, HISTORY_SO_FAR, UNCOMMITTED = "history", "history-so-far", "uncommitted.json"
FIRST_PASS = "draft"
"""The folder of the dataset that a conversion writes first, to find the copies."""


class Swap(msgspec.Struct):
    """A change to the output that is decided. Any job that finds one completes it."""

    move: dict[str, Checksum]
    remove: list[str]
    summary: Summary | None = None
    """None where the run failed, and only lists its rows."""
    call: str = ""


class State(Settings, omit_defaults=True, rename={"fingerprint": "seal"}):
    """The settings are those of the finished dataset or, if there is none, of the last run."""

    run: str = ""
    earlier: list[str] = []
    """Runs that held the output before, and can no longer commit."""
    finished: str = ""
    """The run that made the dataset."""
    side_files: list[str] = []
    licences: dict[str, Checksum] = {}
    """The licence files as they were copied. One that differs now is its owner's."""
    fingerprint: tuple[str, str] | None = None
    history: Checksum | None = None
    """The checksum of the history in the folder of the run that made the dataset."""
    swap: Swap | None = None
    was_refused: bool = False
    """The last run came to its end and made no dataset, so other settings may be the remedy."""

    def with_settings(self, settings: Settings) -> "State":
        values = {key: getattr(settings, key) for key in Settings.__struct_fields__}
        return msgspec.structs.replace(self, **values)


@dataclass(frozen=True)
class Workspace:
    output: Output
    run: str = ""

    @classmethod
    def of(cls, job: Job) -> "Workspace":
        if job.output is None:
            raise UsageError("This step writes a dataset, so give `prepare` an `output`.")
        return cls(job.output, job.run_id)

    @property
    def folder(self) -> str:
        return self.output.folder

    @property
    def store(self) -> WritableStore:
        return storage.writable(self.folder)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def work(self, name: str) -> str:
        return self.path(f"{metadata.WORK_FOLDER}/{name}")

    def own(self, name: str, run: str | None = None) -> str:
        """Returns the path of a file in a run's folder, by default in this run's."""
        return self.work(f"{_RUNS}/{self.run if run is None else run}/{name}")

    def staged(self, name: str, checksum: Checksum, run: str | None = None) -> str:
        return self.own(f"{digest([name, checksum])[:24]}{_STAGED}", run)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self.store.lock(self.work(_LOCK)) as acquired:
            if not acquired:
                raise Busy(f"Another job is writing to {self.folder}. Wait for it.")
            yield

    def state(self) -> State | None:
        found = _load(self.work(_STATE), State)
        names = [*found.swap.move, *found.swap.remove] if found and found.swap else []
        names += [found.run, found.finished, *found.earlier, *found.side_files] if found else []
        return found if all(map(metadata.is_inside, names)) else None

    def version(self) -> str:
        """Returns the state's version. Take it before reading what a change depends on."""
        return self.store.version(self.work(_STATE))

    def save_state(self, state: State, if_version: str) -> None:
        storage.write(self.work(_STATE), metadata.to_json(state), if_version)

    def confirm(self) -> State:
        state = self.state()
        if state is None or state.run != self.run:
            raise self.taken_over()
        return state

    def taken_over(self) -> Busy:
        return Busy(
            f"Another job has taken over {self.folder}, so this one stopped. "
            "If its result is the one you want, run it again."
        )

    def plan(self) -> Plan:
        plan = _load(self.own("plan.json"), Plan)
        if plan is None:
            raise self.taken_over()
        return plan

    def cached_plan(self) -> Plan:
        """Returns the plan without reading it again, since it never changes within a run."""
        return _cached_plan(self)

    def history(self, state: State | None) -> str:
        """Returns the path of the finished dataset's history, if that is whole."""
        path = self.own(HISTORY, state.finished) if state and state.history else ""
        return path if state and path and storage.checksum(path) == state.history else ""

    def runs(self) -> list[str]:
        return [name[:-1] for name in storage.children(self.work(_RUNS)) if name.endswith("/")]

    def receipt(self, shard_id: ShardId, run: str) -> Receipt | None:
        return _load(self.own(f"{shard_id.key}.json", run), Receipt) if run else None

    def ledger(self, shard_id: ShardId, run: str | None = None) -> str:
        """Returns a ledger's path. Change its "a" to make all older ledgers count as absent."""
        return self.own(f"{shard_id.key.replace('-of-', '.')}a.ledger", run)

    def read_ledger(self, receipt: Receipt, run: str) -> bytes | None:
        """None unless it is the one that the receipt vouches for."""
        try:
            data = storage.read(self.ledger(receipt.shard_id, run))
        except storage.Missing:
            return None
        return data if checksum_of(data) == receipt.ledger else None

    def save_receipt(self, receipt: Receipt) -> None:
        storage.write(self.own(f"{receipt.shard_id.key}.json"), msgspec.json.encode(receipt))

    def note_placed(self, name: str) -> None:
        """Records that a file is about to go straight into the output.

        It has a file of its own, since another attempt at the shard replaces the receipt.
        """
        storage.write(self.own(f"{digest(name)[:24]}{_PLACED}"), msgspec.json.encode([name]))

    def written_names(self, state: State) -> set[str]:
        """The files in the output that some run put there, as far as this folder knows."""

        def names(run: str, name: str) -> list[str]:
            if name.endswith(_PLACED):
                return _load(self.own(name, run), list[str]) or []
            found = _load(self.own(name, run), Receipt) if "-of-" in name else None
            if found is None:
                return []
            return found.files if run == state.finished else found.placed

        runs = self.runs()
        receipts = [
            (run, name) for run in runs for name in storage.children(self.own("", run)[:-1])
        ]
        placed = itertools.chain.from_iterable(parallel.fetch(lambda one: names(*one), receipts))
        return set(filter(metadata.is_inside, (*placed, *state.side_files)))

    def tidy(self, state: State) -> None:
        """Removes what is no longer needed, once `state.run` has finished the dataset."""
        kept = (_STATE, _LOCK, f"{_RUNS}/")
        # A runner keeps each job's result here under a name of its own, and removes it itself.
        others = [
            self.work(name)
            for name in storage.children(self.work("")[:-1])
            if name not in kept and not name.startswith("shardwright-")
        ]
        others += (self.own("", run) for run in state.earlier)
        # An attempt at a shard that the runner did not choose may have left a file.
        own = storage.children(self.own("", state.run)[:-1])
        passing = (_STAGED, _PLACED, HISTORY_SO_FAR)
        others += (self.own(name, state.run) for name in own if name.endswith(passing))
        if self.store.locks:
            others += map(self.path, filter(is_draft, storage.children(self.folder)))
        self._remove(others)

    def _remove(self, paths: list[str]) -> None:
        """Removes files, and folders with all that they hold. A folder's path ends in a slash."""
        folders = [path[:-1] for path in paths if path.endswith("/")]
        files = [path for path in paths if not path.endswith("/")]
        files += (f"{folder}/{name}" for folder in folders for name in storage.walk(folder))
        list(parallel.fetch(self.store.delete, files))
        for folder in folders if self.store.locks else ():  # A bucket has no empty folders.
            self._prune(folder)

    def _prune(self, folder: str) -> None:
        for name in storage.children(folder):
            if name.endswith("/"):
                self._prune(f"{folder}/{name[:-1]}")
        self.store.prune(folder)


@functools.lru_cache(2)
def _cached_plan(workspace: Workspace) -> Plan:
    return workspace.plan()


def _load(path: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(storage.read(path), type=kind)
    except (storage.Missing, msgspec.MsgspecError):
        return None  # Whatever a damaged working file recorded is done again.
