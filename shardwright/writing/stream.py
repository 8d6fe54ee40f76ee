"""How a shard travels through the steps of a pipeline, and stays in order.

A shard becomes numbered parts, of which the last says so. Each step turns one part into one
part. Runners fuse these steps but promise no order, so the writer checks the numbers, and fails
rather than write a shard with a gap. A shard that is done already is one part with its receipt.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.containers.base import Container
from shardwright.containers.fields import Field, Fields
from shardwright.dataset.tables import recipe_table
from shardwright.planning.earlier import KnownRow
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard, ShardId
from shardwright.runtime import parallel, progress
from shardwright.web import urls
from shardwright.writing import changes, versions
from shardwright.writing.copying import encode_rows
from shardwright.writing.describing import columns_for, library_version
from shardwright.writing.reuse import ask_again, reuse_shard
from shardwright.writing.samples import EncodedRow
from shardwright.writing.settings import RULES, codec_versions, digest
from shardwright.writing.shard_file import ShardFile, Tally
from shardwright.writing.workspace import Receipt, Workspace


@dataclass
class Part:
    shard_id: ShardId
    position: int
    rows: list[EncodedRow]
    inputs: str | None = None
    """Set on the last part: a digest of all that decides the shard's bytes."""
    records: list[bytes] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    done: Receipt | None = None
    changes: dict[str, int] = field(default_factory=dict)


def decode_shard(shard: Shard, job: Job) -> Iterator[Part]:
    rows, watcher, workspace = list(shard.rows.values()), progress.of(job.token), Workspace.of(job)
    labels, run = shard.vocabulary, job.token if workspace.output.own_steps else None
    plain = [row.plain() if isinstance(row, KnownRow) else row for row in rows]
    settings = [recipe_table(job.recipe), codec_versions(), run, job.code and job.code.digest]
    # A local file's stamp tells it from any other. A download has none, so its place must count.
    site = urls.identity(job.root) if storage.is_url(job.root) else None
    inputs = digest([plain, labels, settings, columns_for(job), library_version(job), site, RULES])
    reused = reuse_shard(job, shard, inputs)
    mended = ask_again(job, shard, *reused) if reused else None
    if reused and not mended:
        watcher.advance(reused[0].entry.samples if job.recipe.features.tiling else len(rows))
        yield Part(shard.id, 0, [], done=reused[0], changes=changes.count(rows, reused[1]))
        return
    made = mended or encode_rows(job, rows, labels, versions.locator(job))
    position, size, entries = (
        0,
        parallel.items_per_task(max(job.source_bytes, job.sample_bytes)),
        [],
    )
    for encoded in parallel.chunked(made, size):
        watcher.advance(sum(len(row.samples) or 1 for row in encoded))
        entries += [row.entry for row in encoded]
        yield Part(shard.id, position, encoded)
        position += 1
    yield Part(shard.id, position, [], inputs, changes=changes.count(rows, entries))


class Serializer:
    """Fills in each part's records. Samples wait here until their batch is full."""

    def __init__(self, job: Job) -> None:
        self._job, self._container = job, CONTAINERS[job.recipe.shards.format]
        self._waiting: dict[ShardId, list[Fields]] = {}

    def serialize(self, part: Part) -> Part:
        features, batch = self._job.recipe.features, self._job.recipe.shards.batch
        earlier = self._waiting.pop(part.shard_id, [])
        samples = (earlier if part.position else []) + [s for r in part.rows for s in r.samples]
        ready = len(samples) - (0 if part.inputs else len(samples) % (batch or 1))
        if samples[ready:]:
            self._waiting[part.shard_id] = samples[ready:]
        tally = Tally(ready)
        del samples[ready:]
        tally.labels.update(itertools.chain.from_iterable(map(features.label_numbers, samples)))
        for fields in samples if self._job.output and self._job.output.own_steps else ():
            added = ((key, held) for key, held in fields.items() if key not in features.schema)
            tally.added.update((key, held.kind, len(held.values)) for key, held in added)
        items: Iterable[Iterable[tuple[str, Field]]] = (
            map(features.batch, parallel.chunked(samples, batch))
            if batch
            else (s.items() for s in samples)
        )
        records = list(map(self._container.serialize, items))
        return dataclasses.replace(part, records=records, tally=tally)


class ShardWriter:
    """Takes parts, and gives a receipt with each shard's last."""

    def __init__(self, job: Job, container: Container) -> None:
        self._job, self._container = job, container
        self._open: dict[ShardId, ShardFile] = {}
        self._due: dict[ShardId, int] = {}

    def write(self, part: Part) -> Receipt | None:
        try:
            receipt = part.done or self._write(part)
            return receipt and msgspec.structs.replace(receipt, changes=part.changes)
        except BaseException:
            self.abandon()
            raise

    def finish(self) -> None:
        if unfinished := [shard_id.key for shard_id in self._open]:
            self.abandon()
            raise RuntimeError(f"The bundle ended inside the shards {unfinished}.")

    def abandon(self) -> None:
        self._due.clear()
        while self._open:
            self._open.popitem()[1].abandon()

    def _write(self, part: Part) -> Receipt | None:
        shard_id = part.shard_id
        if part.position != (due := self._due.pop(shard_id, 0)):
            raise RuntimeError(
                f"Shard {shard_id.key} got part {part.position} where {due} was due. "
                "This runner does not keep a fused stage's elements in order."
            )
        if not due:
            self._open[shard_id] = ShardFile(self._job, shard_id, self._container)
        self._open[shard_id].add(part.rows, part.records, part.tally)
        if part.inputs is None:
            self._due[shard_id] = due + 1
            return None
        receipt = self._open[shard_id].commit(part.inputs)
        del self._open[shard_id]
        return receipt
