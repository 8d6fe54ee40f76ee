"""Turns a planned shard into batches of samples, unless an earlier run has written it."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright import storage
from shardwright.dataset.tables import recipe_table
from shardwright.encoding.rows import for_each_batch
from shardwright.encoding.samples import EncodedRow, encode_row
from shardwright.features.base import LoadedRow
from shardwright.job.model import Job
from shardwright.output.batches import SampleBatch, Serializer, ShardEnd, can_serialize_early
from shardwright.output.shard_columns import columns_for, library_version
from shardwright.planning.plan import ShardId
from shardwright.planning.tasks import ShardTask
from shardwright.runtime import progress
from shardwright.update import resume, versions
from shardwright.update.cache import ImageCache, Match, is_retried
from shardwright.update.changes import ChangeCounts
from shardwright.update.ledger_writer import LedgerWriter
from shardwright.web import urls
from shardwright.workspace import ledger
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import Ledger, LedgerEntry
from shardwright.workspace.settings import RULES, codec_versions, digest


def encode_shard(job: Job, task: ShardTask) -> Iterator[SampleBatch]:
    rows, inputs, watcher = list(task.rows()), _inputs(job, task), progress.of(job.token)
    matches = {index: Match.unpack(packed) for index, packed in task.matches.items()}
    earlier = resume.reuse_shard(job, task, rows, matches, inputs)
    if earlier and not any(map(is_retried, earlier.ledger)):
        watcher.advance(len(task.span))
        changes = ChangeCounts.of(rows, earlier.ledger, matches)
        yield SampleBatch(task.id, end=ShardEnd(inputs, changes, earlier.receipt))
        return
    if earlier:
        cache = resume.cache_from(job, task, rows, matches, earlier)
    else:
        cache = ImageCache(job, matches, versions.locator(job))
    work, position, entries = _Work(job, task.id), 0, Ledger()
    for batch in for_each_batch(
        job, cache.fill(rows), work.encode, work.combine, task.vocabulary,
        expect_failures=cache.has_failures,
    ):  # fmt: skip
        batch.position, position = position, position + 1
        watcher.advance(max(len(batch.rows), len(batch.tally.etags), len(batch.records)))
        if matches and batch.packed_entries:
            entries += ledger.unpack(batch.packed_entries)
        yield batch
    end = ShardEnd(inputs, ChangeCounts.of(rows, entries, matches), damaged=cache.damaged)
    yield SampleBatch(task.id, position, end=end)


def _inputs(job: Job, task: ShardTask) -> str:
    run = job.token if Workspace.of(job).output.own_steps else None
    settings = [recipe_table(job.recipe), codec_versions(), run, job.code and job.code.digest]
    # A local file's etag tells it from any other. A download has none, so its place must count.
    site = urls.identity(job.root) if storage.is_url(job.root) else None
    rows = hashlib.sha256(b"".join(task.packed_rows)).hexdigest()
    # Only a row that reaches into another shard makes it matter where this one lies.
    units = [task.span.start - task.positions[0], len(task.span)]
    container = [columns_for(job), library_version(job)]
    return digest([rows, task.indices, units, task.vocabulary, settings, container, site, RULES])


@dataclass
class _Work:
    """A worker's two functions for a shard: one for each row, and one for a batch's results."""

    job: Job
    shard_id: ShardId

    @functools.cached_property
    def _ledger_writer(self) -> LedgerWriter:
        return LedgerWriter(self.job)

    def encode(self, job: Job, loaded: LoadedRow) -> tuple[EncodedRow, LedgerEntry | None]:
        encoded = encode_row(job, loaded)
        return encoded, self._ledger_writer.entry(loaded, encoded)

    def combine(self, results: list[tuple[EncodedRow, LedgerEntry | None]]) -> SampleBatch:
        batch = SampleBatch(self.shard_id, rows=[encoded for encoded, _ in results])
        batch.packed_entries = ledger.pack(entry for _, entry in results)
        return Serializer(self.job).serialize(batch) if can_serialize_early(self.job) else batch
