"""How a shard's samples travel through the steps of a pipeline, and stay in order.

A shard becomes numbered batches, of which the last says so. Each step turns one batch into one
batch. Runners fuse these steps but promise no order, so the writer checks the numbers, and fails
rather than write a shard with a gap.
"""

import collections
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Field, Fields, Kind
from shardwright.dataset import record_index
from shardwright.encoding.samples import EncodedRow
from shardwright.features.image import ImageFeature
from shardwright.imaging.geometry import Size
from shardwright.job.model import Job
from shardwright.manifest.rows import RowIssue
from shardwright.planning.plan import ShardId
from shardwright.runtime import parallel
from shardwright.update.changes import ChangeCounts
from shardwright.update.identities import ShardIdentities
from shardwright.workspace.receipt import ObservedCounts, Receipt


@dataclass
class Tally:
    """The counts and lists of some rows that go into a receipt. `Receipt` explains the fields."""

    ids: list[str] = field(default_factory=list)
    etags: list[list[str | None]] = field(default_factory=list)
    issues: list[RowIssue] = field(default_factory=list)
    labels: collections.Counter[int] = field(default_factory=collections.Counter)
    added: collections.Counter[tuple[str, Kind, int]] = field(default_factory=collections.Counter)
    rows: int = 0
    cached_rows: int = 0
    partial_rows: dict[int, bool] = field(default_factory=dict)
    observed: ObservedCounts = field(default_factory=ObservedCounts)
    serialized: int = 0
    """How many samples the records hold."""
    buckets: list[Size] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, rows: list[EncodedRow], job: Job) -> "Tally":
        tally = cls()
        for encoded in rows:
            tally._add(encoded, job)
        return tally

    def _add(self, encoded: EncodedRow, job: Job) -> None:
        row, features = encoded.row, job.recipe.features
        self.etags.append(encoded.etags)
        self.issues += encoded.issues
        self.observed.add(encoded.observed, row)
        if encoded.samples and row.is_partial:
            self.partial_rows[row.index] = self.partial_rows.get(row.index) or encoded.was_decoded
        elif encoded.samples:
            self.rows += 1
            self.cached_rows += 0 if encoded.was_decoded else 1
        for sample in encoded.samples:
            self.ids.append(row.id)
            if key := features.bucketed:
                self.buckets.append(features.having(ImageFeature)[key].stored_size(key, sample))
            self.classes.append(record_index.class_of(numbers := features.label_numbers(sample)))
            for number in numbers:
                self.labels[number] += 1
            for key in sample.keys() - features.schema.keys() if _has_own_steps(job) else ():
                self.added[key, sample[key].kind, len(sample[key].values)] += 1

    def merge(self, later: "Tally") -> None:
        self.ids += later.ids
        self.buckets += later.buckets
        self.classes += later.classes
        self.etags += later.etags
        self.issues += later.issues
        self.labels.update(later.labels)
        self.added.update(later.added)
        self.rows += later.rows
        self.cached_rows += later.cached_rows
        for index, was_decoded in later.partial_rows.items():
            self.partial_rows[index] = self.partial_rows.get(index) or was_decoded
        self.observed.merge(later.observed)
        self.serialized += later.serialized


@dataclass
class ShardEnd:
    """The facts about a whole shard, which its last batch carries."""

    inputs: str
    """A digest of all that decides the shard's bytes, other than its files."""
    changes: ChangeCounts
    identities: ShardIdentities
    reused: Receipt | None = None
    """Set if an earlier run has written the shard, which then has no other batch."""
    damaged: int = 0
    """How many rows were decoded because their cached samples were not intact."""


@dataclass
class SampleBatch:
    shard_id: ShardId
    position: int = 0
    rows: list[EncodedRow] = field(default_factory=list)
    """Serializing turns them into `records` and `tally`."""
    records: list[bytes] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    packed_entries: bytes | None = None
    """The ledger's entry for each row."""
    identities: bytes = b""
    """The keys by which the history will know each row."""
    end: ShardEnd | None = None

    @property
    def work_done(self) -> int:
        """Counts its samples, and the rows that gave none, as the progress bar does."""
        left_out = sum(issue.kind != "adjusted" for issue in self.tally.issues)
        return len(self.tally.ids) + left_out + sum(len(row.samples) or 1 for row in self.rows)


class Serializer:
    """Turns each batch's rows into records. With `--batch`, samples wait until a record is full."""

    def __init__(self, job: Job) -> None:
        self._job, self._container = job, CONTAINERS[job.recipe.shards.format]
        self._waiting: dict[ShardId, list[Fields]] = {}

    def serialize(self, batch: SampleBatch) -> SampleBatch:
        """Returns the batch with records and a tally in place of its rows, if it still has any."""
        features, size = self._job.recipe.features, self._job.recipe.shards.batch
        waiting = self._waiting.pop(batch.shard_id, [])
        samples = waiting if batch.position else []  # A shard may start again after a failure.
        samples += (sample for encoded in batch.rows for sample in encoded.samples)
        tally = Tally.of(batch.rows, self._job) if batch.rows else batch.tally
        ready = len(samples) if batch.end else len(samples) - len(samples) % (size or 1)
        if samples[ready:]:
            self._waiting[batch.shard_id] = samples[ready:]
        del samples[ready:]
        tally = dataclasses.replace(tally, serialized=tally.serialized + ready)
        items: Iterable[Iterable[tuple[str, Field]]] = (
            map(features.batch, parallel.chunked(samples, size))
            if size
            else (sample.items() for sample in samples)
        )
        records = [*batch.records, *map(self._container.serialize, items)]
        return dataclasses.replace(batch, rows=[], records=records, tally=tally)


def can_serialize_early(job: Job) -> bool:
    """True if no later step needs the samples, so that the workers that encode can serialize."""
    return not (job.recipe.shards.batch or _has_own_steps(job))


def _has_own_steps(job: Job) -> bool:
    return bool(job.output and job.output.own_steps)
