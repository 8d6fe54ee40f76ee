"""Writes one shard under a temporary name and commits it. Doing so twice does no harm."""

import collections
import contextlib
import itertools
import re
from dataclasses import dataclass, field

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.containers.base import Container
from shardwright.containers.fields import Kind
from shardwright.dataset.metadata import ShardEntry
from shardwright.manifest.rows import ListedRow
from shardwright.planning.job import Job
from shardwright.planning.plan import ShardId
from shardwright.storage.base import disk_errors
from shardwright.writing.samples import EncodedRow
from shardwright.writing.settings import digest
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
        near = self._workspace.work("shard")
        self._draft = self._cleanup.enter_context(storage.writable(near).draft(near))
        self._rows = self._size = self._crc = 0
        self._writer = container.writer(self._put, job.recipe.shards.compression)
        self._tally = Tally()
        self._lengths: list[int] = []
        self._ids: list[str] = []
        self._listed: list[ListedRow] = []
        self._stamps: list[list[str | None]] = []

    def add(self, rows: list[EncodedRow], records: list[bytes], tally: Tally) -> None:
        self._lengths += map(self._writer.add, records)
        self._tally.samples += tally.samples
        self._tally.labels.update(tally.labels)
        self._tally.added.update(tally.added)
        for row in rows:
            self._rows += bool(row.samples)
            self._ids += [row.row.id] * len(row.samples)
            self._listed += row.listed
            self._stamps.append(row.stamps)

    def commit(self, inputs: str) -> Receipt:
        self._writer.close()
        workspace, records, tally = self._workspace, len(self._lengths), self._tally
        name = self._id.file_name(self._job, records)
        if tally.samples != len(self._ids):
            raise RuntimeError(f"{name} holds {tally.samples} of its {len(self._ids)} samples.")
        extras = {_index_name(name): self._index()} if self._job.recipe.shards.index else {}
        entry = ShardEntry(name, records, tally.samples, self._size, f"{self._crc:08x}")
        receipt = Receipt(
            self._id, entry, list(extras), inputs, digest(self._stamps), dict(tally.labels),
            self._listed, self._ids, rows=self._rows, added=sorted(tally.added.items()),
        )  # fmt: skip
        with self._cleanup:
            workspace.confirm(self._job)
            if earlier := workspace.receipt(self._id.key):
                workspace.remove(*set(earlier.files) - set(receipt.files))
            workspace.save_receipt(receipt)
            for extra, data in extras.items():
                storage.write(workspace.path(extra), data)
            self._draft.publish(workspace.path(name))
        return msgspec.structs.replace(receipt, ids=[])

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

    def _index(self) -> bytes:
        starts = itertools.accumulate(self._lengths, initial=0)
        return "".join(map("{} {}\n".format, starts, self._lengths)).encode()


def _index_name(shard: str) -> str:
    """In a folder of their own and without the shard's suffix, so that no shard glob matches."""
    return "index/" + re.sub(r"\.tfrec[a-z]*", "", shard).replace("/", ".") + ".idx"
