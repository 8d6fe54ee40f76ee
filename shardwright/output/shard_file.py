"""Writes one shard, with its receipt. Doing so twice, or very late, does no harm."""

import contextlib
from dataclasses import dataclass

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.containers.base import Container, index_file
from shardwright.dataset import bucket_lists, metadata, record_index
from shardwright.dataset.metadata import ShardEntry
from shardwright.errors import DataError, ShardwrightError
from shardwright.job.model import Job
from shardwright.output.batches import SampleBatch, Tally
from shardwright.output.shard_columns import columns_for
from shardwright.planning.plan import ShardId
from shardwright.recipe.naming import index_name
from shardwright.storage.base import ABSENT, Conflict, checksum_of, disk_errors
from shardwright.update.changes import ChangeCounts
from shardwright.update.identities import ShardIdentities
from shardwright.update.ledger_writer import pixel_settings
from shardwright.workspace import ledger
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import Ledger
from shardwright.workspace.receipt import Receipt
from shardwright.workspace.settings import digest
from shardwright.workspace.swap import complete_swap


@dataclass
class FinishedShard:
    receipt: Receipt
    """The receipt without its ids, which only the saved one needs."""
    changes: ChangeCounts
    identities: ShardIdentities
    is_reused: bool
    damaged: int


class ShardWriter:
    """Takes the batches of any number of shards, and finishes each shard with its last."""

    def __init__(self, job: Job, container: Container) -> None:
        self._job, self._container = job, container
        self._open: dict[ShardId, ShardFile] = {}

    def write(self, batch: SampleBatch) -> FinishedShard | None:
        try:
            receipt = (batch.end and batch.end.reused) or self._write(batch)
        except BaseException:
            self.abandon()
            raise
        if not (receipt and (end := batch.end)):
            return None
        receipt = msgspec.structs.replace(receipt, ids=[])
        return FinishedShard(
            receipt, end.changes, end.identities, end.reused is not None, end.damaged
        )

    def finish(self) -> None:
        if unfinished := [shard_id.key for shard_id in self._open]:
            self.abandon()
            raise RuntimeError(f"The bundle ended inside the shards {unfinished}.")

    def abandon(self) -> None:
        while self._open:
            self._open.popitem()[1].abandon()

    def _write(self, batch: SampleBatch) -> Receipt | None:
        shard_id = batch.shard_id
        if shard_id not in self._open:
            self._open[shard_id] = ShardFile(self._job, shard_id, self._container)
        self._open[shard_id].add(batch)
        if not batch.end:
            return None
        receipt = self._open[shard_id].commit(batch.end.inputs)
        del self._open[shard_id]
        return receipt


class ShardFile:
    def __init__(self, job: Job, shard_id: ShardId, container: Container) -> None:
        self._job, self._id, self._workspace = job, shard_id, Workspace.of(job)
        self._cleanup = contextlib.ExitStack()
        near = self._workspace.own("shard")
        self._draft = self._cleanup.enter_context(storage.writable(near).draft(near))
        self._batches = self._size = self._crc = 0
        container = container.described(columns_for(job), f"{shard_id.split}-{shard_id.index:05d}")
        self._writer = container.writer(self._put, job.recipe.shards.compression)
        self._tally, self._lengths, self._ledger = Tally(), list[int](), Ledger()
        settings, self._checksums = job.recipe.shards, list[int]()
        self._has_places = record_index.has_places(settings.format, settings.compression)

    def add(self, batch: SampleBatch) -> None:
        if batch.position != self._batches:
            raise RuntimeError(
                f"Shard {self._id.key} got batch {batch.position} where {self._batches} was due. "
                "This runner does not keep a fused stage's elements in order."
            )
        self._batches += 1
        self._lengths += map(self._writer.add, batch.records)
        self._checksums += map(google_crc32c.value, batch.records if self._has_places else ())
        self._tally.merge(batch.tally)
        if batch.packed_entries:
            self._ledger += ledger.unpack(batch.packed_entries)

    def commit(self, inputs: str) -> Receipt:
        self._writer.close()
        workspace, records, tally = self._workspace, len(self._lengths), self._tally
        name = self._id.file_name(self._job.recipe, records)
        if tally.serialized != len(tally.ids):
            raise RuntimeError(f"{name} holds {tally.serialized} of its {len(tally.ids)} samples.")
        extras = (
            {index_name(name): index_file(self._lengths)} if self._job.recipe.shards.index else {}
        )
        entry = ShardEntry(
            name,
            records,
            tally.serialized,
            self._size,
            f"{self._crc:08x}",
            *bucket_lists.pack(tally.buckets),
        )
        checksums = {extra: checksum_of(data) for extra, data in extras.items()}
        # Nothing is replaced before the swap. Only a first conversion fills in the output itself.
        is_free = not any(storage.exists(workspace.path(n)) for n in (metadata.FILE_NAME, name))
        receipt = Receipt(
            shard_id=self._id,
            entry=entry,
            extra_files=list(extras),
            inputs=inputs,
            sources=digest(tally.etags),
            labels=dict(tally.labels),
            issues=tally.issues,
            ids=tally.ids,
            rows=tally.rows,
            cached_rows=tally.cached_rows,
            partial_rows=tally.partial_rows,
            added=sorted(tally.added.items()),
            observed=tally.observed,
            checksums=checksums | {name: entry.checksum},
            index=record_index.pack(
                entry, tally.classes, self._lengths if self._has_places else (), self._checksums
            ),
        )
        with self._cleanup:
            if not workspace.output.own_steps:
                ledger.place(self._ledger, self._lengths)
                data = ledger.dumps(self._ledger)
                receipt.ledger, receipt.pixels = checksum_of(data), pixel_settings(self._job)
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
        return receipt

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
