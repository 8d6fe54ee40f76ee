"""Who owns an output folder, and which of its files are ours.

Every file is recorded as ours before it appears, so that a job killed at any moment leaves
nothing that a later one would not know to remove.
"""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from shardwright import storage
from shardwright.containers.fields import Kind
from shardwright.dataset import metadata
from shardwright.dataset.metadata import ShardEntry
from shardwright.errors import DataError, ShardwrightError, UsageError, some
from shardwright.manifest.rows import ListedRow
from shardwright.planning.job import Job, Output
from shardwright.planning.plan import Plan, ShardId
from shardwright.runtime import parallel
from shardwright.storage.local import is_draft
from shardwright.writing.settings import Settings

T = TypeVar("T")

_ANY_COUNT = 918_273_645


class Receipt(msgspec.Struct, rename={"shard_id": "slot", "listed": "notes"}):
    """What went into a shard. The shard is done if its file still matches `entry`."""

    shard_id: ShardId
    entry: ShardEntry
    extra_files: list[str]
    inputs: str
    """A digest of the rows, the recipe and the codecs' versions."""
    sources: str
    """A digest of each source file's stamp."""
    labels: dict[int, int]
    listed: list[ListedRow]
    ids: list[str]
    reused: bool = False
    rows: int = 0
    """How many rows gave the samples."""
    added: list[tuple[tuple[str, Kind, int], int]] = []

    @property
    def files(self) -> list[str]:
        return [self.entry.name, *self.extra_files]


@dataclass(frozen=True)
class Workspace:
    output: Output

    @classmethod
    def of(cls, job: Job) -> "Workspace":
        if job.output is None:
            raise UsageError("This step writes a dataset, so give `prepare` an `output`.")
        return cls(job.output)

    @property
    def folder(self) -> str:
        return self.output.folder

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with storage.writable(self.folder).lock(self.work("lock")) as acquired:
            if not acquired:
                raise ShardwrightError(f"Another job is writing to {self.folder}. Wait for it.")
            yield

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def work(self, name: str) -> str:
        return self.path(f"{metadata.WORK_FOLDER}/{name}")

    def settings(self) -> Settings | None:
        return self._load("settings.json", Settings)

    def plan(self) -> Plan:
        return msgspec.json.decode(storage.read(self.work("plan.json")), type=Plan)

    def receipt(self, key: str) -> Receipt | None:
        return self._load(f"receipts/{key}.json", Receipt)

    def save_receipt(self, receipt: Receipt) -> None:
        storage.write(
            self.work(f"receipts/{receipt.shard_id.key}.json"), msgspec.json.encode(receipt)
        )

    def refuse_other_settings(self, job: Job) -> None:
        if not self.output.overwrite and (differences := self._differences(job)):
            raise UsageError(
                f"{self.folder} holds a dataset made with other settings: {some(differences)}. "
                "Pass --overwrite to replace it, or choose another output."
            )

    def claim(self, job: Job, plan: Plan, side_files: list[str]) -> None:
        """Makes the folder this job's. It is no finished dataset from here until the commit."""
        self.refuse_other_settings(job)
        present = set(storage.children(self.folder)) & set(side_files)
        receipts = self._receipts()
        listed = {*self._listed(), *(self._load("files.json", list[str]) or ())}
        ours = listed | {name for receipt in receipts for name in receipt.files}
        if strangers := present - ours:
            raise self._in_the_way(min(strangers), "Move it, or choose another output.")
        if not self.output.overwrite:
            self._refuse_strangers(job, plan, ours)
        changed = bool(self._differences(job))
        planned = set(plan.shards)
        kept = [] if changed else [receipt for receipt in receipts if receipt.shard_id in planned]
        self._record_files(ours)
        self.remove(metadata.FILE_NAME)
        self._take_over(job)
        self.remove(*ours - {name for receipt in kept for name in receipt.files})
        stale = {r.shard_id.key for r in receipts} - {r.shard_id.key for r in kept}
        self.remove(*(f"{metadata.WORK_FOLDER}/receipts/{key}.json" for key in stale))
        self._record_files(set())
        storage.write(self.work("plan.json"), msgspec.json.encode(plan))

    def confirm(self, job: Job) -> None:
        """Cloud Storage has no lock. A job checks, before it writes, that nobody took over."""
        found = self.settings()
        if found is None or found.changes_to(Settings.of(job)):
            raise ShardwrightError(f"Another job has taken over {self.folder} with other settings.")

    def write_files(self, files: dict[str, bytes]) -> None:
        self._record_files(set(files))
        for name, data in files.items():
            storage.write(self.path(name), data)

    def remove(self, *names: str) -> None:
        store = storage.writable(self.folder)
        inside = [name for name in names if ".." not in name.split("/")]
        list(parallel.fetch(lambda name: store.delete(self.path(name)), inside))
        for folder in {name.rpartition("/")[0] for name in inside} - {""}:
            if not folder.startswith("."):
                store.prune(self.path(folder))

    def save_rows(self, rows: Iterable[dict[str, str]]) -> str:
        """Puts rows from memory where workers and reruns find them, named by their content."""
        content, near = hashlib.sha256(), self.work("frames/new")
        with storage.writable(near).draft(near) as draft:
            for row in rows:
                content.update(line := msgspec.json.encode(row) + b"\n")
                draft.file.write(line)
            draft.publish(path := self.work(f"frames/{content.hexdigest()[:16]}.jsonl"))
        return path

    def tidy(self, job: Job) -> None:
        """Removes scratch copies, earlier DataFrames, and the drafts of jobs that were killed."""
        work = metadata.WORK_FOLDER
        names = [f"{work}/{name}" for name in storage.walk(self.path(work))]
        stale = [n for n in names if n.startswith((f"{work}/scratch/", f"{work}/frames/"))]
        names += storage.children(self.folder)
        names += (f"index/{name}" for name in storage.children(self.path("index")))
        drafts = [name for name in names if is_draft(name)]
        self.remove(*(n for n in stale + drafts if self.path(n) != job.source.location))

    def _take_over(self, job: Job) -> None:
        path, data = self.work("settings.json"), metadata.to_json(Settings.of(job))
        if self.output.overwrite or (storage.exists(path) and self.settings() is None):
            storage.write(path, data)
        elif not storage.exists(path):
            storage.writable(path).create(path, data)
        self.confirm(job)

    def _record_files(self, names: set[str]) -> None:
        storage.write(self.work("files.json"), msgspec.json.encode(sorted(names)))

    def _load(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(storage.read(self.work(name)), type=kind)
        except (storage.Missing, msgspec.MsgspecError):
            return None  # Whatever a damaged working file recorded is done again.

    def _receipts(self) -> list[Receipt]:
        def without_bulk(name: str) -> Receipt | None:
            found = self.receipt(name.removesuffix(".json"))
            return found and msgspec.structs.replace(found, ids=[], labels={}, listed=[])

        return list(
            filter(None, parallel.fetch(without_bulk, storage.children(self.work("receipts"))))
        )

    def _finished(self) -> metadata.Metadata | None:
        try:
            return metadata.load(self.folder)
        except metadata.Unfinished:
            return None
        except DataError as error:
            if self.settings():
                return None
            raise UsageError(f"{error} Move that file away, or choose another output.") from error

    def _listed(self) -> set[str]:
        finished = self._finished()
        return finished.file_names() if finished else set()

    def _differences(self, job: Job) -> list[str]:
        new, old = Settings.of(job), self.settings()
        if old is None and (finished := self._finished()):
            old = new.of_a_copy(finished.recipe)
        return old.changes_to(new) if old else []

    def _refuse_strangers(self, job: Job, plan: Plan, ours: set[str]) -> None:
        if self.settings():  # A job like this one may have written since we read the receipts.
            return
        others = set(storage.walk(self.folder)) - ours
        for shard_id in plan.shards if others else ():
            pattern = re.escape(shard_id.file_name(job, _ANY_COUNT)).replace(
                str(_ANY_COUNT), r"\d+"
            )
            taken = next(filter(re.compile(pattern).fullmatch, others), None)
            if taken and not self.settings():
                raise self._in_the_way(taken, "Move it, or pass --overwrite to replace it.")

    def _in_the_way(self, name: str, remedy: str) -> UsageError:
        message = f"{self.path(name)} is in the way, and no conversion here wrote it. {remedy}"
        return UsageError(message)
