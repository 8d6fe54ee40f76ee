"""Turns a planned shard into batches of samples, unless an earlier run has written it."""

import functools
import hashlib
from collections.abc import Iterator

import numpy as np

from shardwright import storage
from shardwright.dataset.tables import recipe_table
from shardwright.encoding.rows import for_each_batch
from shardwright.encoding.samples import EncodedRow, encode_row
from shardwright.features.base import LoadedRow
from shardwright.job.model import Job
from shardwright.output.batches import SampleBatch, Serializer, ShardEnd, can_serialize_early
from shardwright.output.shard_columns import columns_for, library_version
from shardwright.planning.history import IDENTITY
from shardwright.planning.plan import ShardId
from shardwright.planning.tasks import ShardTask
from shardwright.runtime import progress
from shardwright.update import identities, resume, versions
from shardwright.update.cache import ImageCache, Match, is_retried
from shardwright.update.changes import ChangeCounts
from shardwright.update.identities import ShardIdentities
from shardwright.update.ledger_writer import LedgerWriter
from shardwright.web import urls
from shardwright.workspace import ledger
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import Ledger
from shardwright.workspace.settings import RULES, codec_versions, digest


def encode_shard(job: Job, task: ShardTask) -> Iterator[SampleBatch]:
    rows, inputs, watcher = list(task.rows()), _inputs(job, task), progress.of(job.run_id)
    matches = dict(zip(task.indices.tolist(), map(Match.unpack, task.packed.matches), strict=False))
    earlier = resume.reuse_shard(job, task, rows, matches, inputs)
    if earlier and not any(map(is_retried, earlier.ledger)):
        watcher.advance(len(task.span))
        changes = ChangeCounts.of(rows, earlier.ledger, matches)
        written = ShardIdentities.of(identities.of_rows(rows, earlier.ledger), rows, matches)
        yield SampleBatch(task.id, end=ShardEnd(inputs, changes, written, earlier.receipt))
        return
    if earlier and not job.appends:
        cache = resume.cache_from(job, task, rows, matches, earlier)
    else:
        cache = ImageCache(job, matches, versions.locator(job))
    make_batch = functools.partial(_make_batch, job, task.id)
    batches = for_each_batch(
        job, cache.fill(rows), encode_row, make_batch, task.vocabulary,
        expect_failures=cache.has_failures,
    )  # fmt: skip
    position, entries, keys = 0, Ledger(), []
    for batch in batches:
        batch.position, position = position, position + 1
        watcher.advance(batch.work_done)
        keys.append(batch.identities)
        if matches and batch.packed_entries:
            entries += ledger.unpack(batch.packed_entries)
        yield batch
    written = ShardIdentities.of(np.frombuffer(b"".join(keys), IDENTITY), rows, matches)
    end = ShardEnd(inputs, ChangeCounts.of(rows, entries, matches), written, damaged=cache.damaged)
    yield SampleBatch(task.id, position, end=end)


def _inputs(job: Job, task: ShardTask) -> str:
    run = job.run_id if Workspace.of(job).output.own_steps else None
    settings = [recipe_table(job.recipe), codec_versions(), run, job.code and job.code.digest]
    # A local file's etag tells it from any other. A download has none, so its place must count.
    site = urls.identity(job.root) if storage.is_url(job.root) else None
    rows = hashlib.sha256(task.packed.rows.data).hexdigest()
    # Only a row that reaches into another shard makes it matter where this one lies.
    units = [task.span.start - int(task.positions[0]), len(task.span)]
    container = [columns_for(job), library_version(job)]
    labels = task.vocabulary.part(sorted(task.vocabulary.numbers))
    return digest([rows, task.indices.tolist(), units, labels, settings, container, site, RULES])


def _make_batch(
    job: Job, shard_id: ShardId, loaded: list[LoadedRow], encoded: list[EncodedRow]
) -> SampleBatch:
    """Returns the batch of some encoded rows, on the worker that has encoded them."""
    entries = list(map(LedgerWriter(job).entry, loaded, encoded))
    batch = SampleBatch(shard_id, rows=encoded, packed_entries=ledger.pack(entries))
    batch.identities = identities.of_rows((one.row for one in encoded), entries).tobytes()
    return Serializer(job).serialize(batch) if can_serialize_early(job) else batch
