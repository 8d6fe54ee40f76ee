"""Finds a shard that an earlier run made from the same rows and files."""

import functools

import msgspec

from shardwright import storage
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.runtime import parallel
from shardwright.writing.samples import current_stamps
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
