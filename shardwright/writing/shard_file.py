"""Writes one shard, with its receipt. Doing so twice, or very late, does no harm."""

import collections
import contextlib
from dataclasses import dataclass, field

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.containers.base import Container, index_file
from shardwright.containers.fields import Kind
from shardwright.dataset import metadata
from shardwright.dataset.metadata import ShardEntry
from shardwright.errors import DataError, ShardwrightError
from shardwright.manifest.rows import ListedRow
from shardwright.planning.earlier import Entry
from shardwright.planning.job import Job
from shardwright.planning.plan import ShardId
from shardwright.recipe.naming import index_name
from shardwright.storage.base import ABSENT, Conflict, disk_errors
from shardwright.writing import ledger
from shardwright.writing.describing import columns_for
from shardwright.writing.samples import EncodedRow
from shardwright.writing.settings import digest
from shardwright.writing.swap import complete_swap
from shardwright.writing.workspace import Receipt, Workspace


@dataclass
class Tally:
    """Of the samples in some records."""

    samples: int = 0
    labels: collections.Counter[int] = field(default_factory=collections.Counter)
    added: collections.Counter[tuple[str, Kind, int]] = field(default_factory=collections.Counter)
    """Keys that a user's step added, with their kind and their number of values."""


class ShardFile:
    def __init__(self, job: Job, shard_id: ShardId, container: Container) -> None:
        self._job, self._id, self._workspace = job, shard_id, Workspace.of(job)
        self._cleanup = contextlib.ExitStack()
        near = self._workspace.own("shard")
        self._draft = self._cleanup.enter_context(storage.writable(near).draft(near))
        self._rows = self._copied = self._size = self._crc = 0
        container = container.described(columns_for(job), f"{shard_id.split}-{shard_id.index:05d}")
        self._writer = container.writer(self._put, job.recipe.shards.compression)
        self._tally = Tally()
        self._lengths: list[int] = []
        self._runs: dict[int, bool] = {}
        self._ids: list[str] = []
        self._listed: list[ListedRow] = []
        self._remarks: collections.Counter[str] = collections.Counter()
        self._stamps: list[list[str | None]] = []
        self._entries: list[tuple[Entry | None, int]] = []

    def add(self, rows: list[EncodedRow], records: list[bytes], tally: Tally) -> None:
        self._lengths += map(self._writer.add, records)
        self._tally.samples += tally.samples
        self._tally.labels.update(tally.labels)
        self._tally.added.update(tally.added)
        for row in rows:
            if row.samples and row.row.is_cut:
                self._runs[row.row.index] = self._runs.get(row.row.index) or not row.copied
            elif row.samples:
                self._rows += 1
                self._copied += row.copied
            self._ids += [row.row.id] * len(row.samples)
            self._listed += row.listed
            if row.remarks:
                self._remarks.update(row.remarks)
            self._stamps.append(row.stamps)
            self._entries.append((row.entry, len(row.samples)))

    def commit(self, inputs: str) -> Receipt:
        self._writer.close()
        workspace, records, tally = self._workspace, len(self._lengths), self._tally
        name = self._id.file_name(self._job.recipe, records)
        if tally.samples != len(self._ids):
            raise RuntimeError(f"{name} holds {tally.samples} of its {len(self._ids)} samples.")
        extras = (
            {index_name(name): index_file(self._lengths)} if self._job.recipe.shards.index else {}
        )
        entry = ShardEntry(name, records, tally.samples, self._size, f"{self._crc:08x}")
        checksums = {
            extra: (len(data), google_crc32c.value(data)) for extra, data in extras.items()
        }
        # Nothing is replaced before the swap. Only a first conversion fills in the output itself.
        is_free = not any(storage.exists(workspace.path(n)) for n in (metadata.FILE_NAME, name))
        receipt = Receipt(
            self._id, entry, list(extras), inputs, digest(self._stamps), dict(tally.labels),
            self._listed, self._ids, False, self._rows, sorted(tally.added.items()),
            checksums | {name: entry.checksum}, [], dict(self._remarks), self._copied,
            self._runs,
        )  # fmt: skip
        with self._cleanup:
            if not workspace.output.own_steps:
                data = ledger.dumps(ledger.place(self._entries, self._lengths))
                receipt.ledger, receipt.pixels = (
                    (len(data), google_crc32c.value(data)),
                    ledger.pixel_settings(self._job),
                )
                storage.write(workspace.ledger(self._id), data)
            workspace.save_receipt(receipt)
            if is_free:
                workspace.note_placed(name)
            workspace.confirm()  # A job that takes over from here on sees the receipt.
            for extra, data in extras.items():
                storage.write(workspace.staged(extra, checksums[extra]), data)
            staged = workspace.staged(name, entry.checksum)
            if storage.exists(staged) or not (is_free and self._place(name)):
                self._draft.publish(staged, None)
        return msgspec.structs.replace(receipt, ids=[])

    def _place(self, name: str) -> bool:
        workspace, path = self._workspace, self._workspace.path(name)
        try:
            self._draft.publish(path, ABSENT)
        except Conflict:
            return False
        try:
            workspace.confirm()
        except ShardwrightError:
            # The job that took over may have finished before this shard appeared.
            version = workspace.store.version(path)
            complete_swap(workspace)
            with contextlib.suppress(DataError):
                if name not in metadata.load(workspace.folder).file_names() and version != ABSENT:
                    workspace.store.delete(path, version)
            raise
        return True

    def abandon(self) -> None:
        with contextlib.suppress(Exception):  # Whatever made us give up is the error to report.
            self._cleanup.close()

    def _put(self, data: bytes) -> None:
        try:
            self._draft.file.write(data)
        except OSError:
            with disk_errors(self._workspace.folder):
                raise
        self._size += len(data)
        self._crc = google_crc32c.extend(self._crc, data)
