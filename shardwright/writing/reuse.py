"""Finds a shard that an earlier run made from the same rows and files."""

import collections
import functools
from collections.abc import Iterator

import msgspec

from shardwright import storage
from shardwright.dataset.stored import StoredShard
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.runtime import parallel
from shardwright.web import fetch
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import EncodedRow, current_stamps, encode_row
from shardwright.writing.settings import digest
from shardwright.writing.workspace import Receipt, Workspace


def reuse_shard(job: Job, shard: Shard, inputs: str) -> Receipt | None:
    """Makes it this run's, and gives its receipt. Other staged attempts at it are removed."""
    workspace, found = Workspace.of(job), None
    state = workspace.confirm()

    @functools.cache
    def sources() -> str:
        each = parallel.fetch if job.slow_files else map
        return digest(list(each(functools.partial(current_stamps, job), shard.rows.values())))

    for run in (job.token, *state.earlier):
        if (receipt := workspace.receipt(shard.id, run)) is None:
            continue
        wanted = not (found or workspace.output.fresh) and receipt.inputs == inputs
        if wanted and receipt.sources == sources() and _take(workspace, receipt, run):
            found = receipt
        for name, checksum in receipt.checksums.items() if run != job.token else ():
            workspace.store.delete(workspace.staged(name, checksum, run))
    return found and msgspec.structs.replace(found, reused=True, ids=[])


def _take(workspace: Workspace, receipt: Receipt, run: str) -> bool:
    if run != workspace.run:
        workspace.save_receipt(msgspec.structs.replace(receipt, placed=[]))
    for name, checksum in receipt.checksums.items():
        own = workspace.staged(name, checksum)
        if run != workspace.run:
            workspace.store.move(workspace.staged(name, checksum, run), own)
        if (storage.checksum(own) or storage.checksum(workspace.path(name))) != checksum:
            return False
    return True


def ask_again(job: Job, shard: Shard, receipt: Receipt) -> Iterator[EncodedRow] | None:
    """The rows of a reused shard, after new tries at downloads that may have failed in passing.

    The others are taken from its records. None where there is nothing to try.
    """
    workspace, name = Workspace.of(job), receipt.entry.name
    failed = {
        n.index for n in receipt.listed if n.reason in fetch.ASKED_AGAIN and n.kind == "rejected"
    }
    if not (asked := [row for row in shard.rows.values() if row.index in failed]):
        return None
    staged = workspace.staged(name, receipt.entry.checksum)
    path = staged if storage.exists(staged) else workspace.path(name)
    stored = StoredShard(path, name, shard.id.split, job.recipe.shards.format, receipt.entry)
    features = job.recipe.features.with_classes(shard.vocabulary.classes)
    listed = collections.defaultdict(list)
    for line in receipt.listed:
        listed[line.index].append(line)

    def rows() -> Iterator[EncodedRow]:
        anew = for_each_row(job, asked, shard.vocabulary, encode_row, again=True)
        parsed = (stored.container.parse(record.payload) for record in stored.read())
        batched = job.recipe.shards.batch
        samples = (one for f in parsed for one in (features.unbatch(f) if batched else [f]))
        remarks = list(collections.Counter(receipt.remarks).elements())
        for row in shard.rows.values():
            if row.index in failed:
                yield next(anew)
                continue
            left_out = any(line.kind != "adjusted" for line in listed[row.index])
            own = [] if left_out else [next(samples)]
            yield EncodedRow(row, own, listed[row.index], current_stamps(job, row), remarks, True)
            remarks = []
        workspace.store.delete(staged)

    return rows()
