"""Finds a shard that an earlier run made from the same rows and files."""

import functools
from collections.abc import Iterator

import msgspec

from shardwright import storage
from shardwright.dataset.stored import StoredShard
from shardwright.manifest.rows import Row
from shardwright.planning.earlier import KnownRow
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.runtime import parallel
from shardwright.web import fetch
from shardwright.writing import ledger
from shardwright.writing.copying import DAMAGED, encode_rows
from shardwright.writing.ledger import Ledger
from shardwright.writing.old_samples import Held
from shardwright.writing.samples import EncodedRow, current_stamps
from shardwright.writing.settings import digest
from shardwright.writing.workspace import Receipt, State, Workspace


def reuse_shard(job: Job, shard: Shard, inputs: str) -> tuple[Receipt, Ledger] | None:
    """Makes it this run's. Other staged attempts at it are removed."""
    workspace, found = Workspace.of(job), None
    state = workspace.confirm()
    held = {
        r.index
        for r in shard.rows.values()
        if isinstance(r, KnownRow) and r.copy and r.copy.samples
    }

    @functools.cache
    def sources() -> str:
        each = parallel.fetch if job.slow_files else map
        return digest(list(each(functools.partial(_stamps, job), shard.rows.values())))

    for run in (job.token, *state.earlier):
        if (receipt := workspace.receipt(shard.id, run)) is None:
            continue
        wanted = not (found or workspace.output.fresh) and receipt.inputs == inputs
        wanted &= job.reuses_finished_rows or _is_unfinished_work(job, receipt, run, state)
        # A failed download is no reason to lose an image that the dataset still holds.
        wanted &= held.isdisjoint(n.index for n in receipt.listed if n.kind == "rejected")
        if (
            wanted
            and receipt.sources == sources()
            and (data := _take(workspace, receipt, run, state))
        ):
            remarks = {remark: n for remark, n in receipt.remarks.items() if remark != DAMAGED}
            found = (
                msgspec.structs.replace(receipt, reused=True, ids=[], remarks=remarks),
                ledger.loads(data),
            )
        for name, checksum in receipt.checksums.items() if run != job.token else ():
            workspace.store.delete(workspace.staged(name, checksum, run))
    return found


def _is_unfinished_work(job: Job, receipt: Receipt, run: str, state: State) -> bool:
    """True for a shard that an interrupted run made, with no row of a finished dataset."""
    is_finished = run == state.finished and not Workspace.of(job).output.is_draft
    return not (is_finished or receipt.copied)


def _stamps(job: Job, row: Row) -> list[str | None]:
    return row.stamps if isinstance(row, KnownRow) and row.stamps else current_stamps(job, row)


def _take(workspace: Workspace, receipt: Receipt, run: str, state: State) -> bytes | None:
    """Gives its ledger."""
    if not (data := workspace.read_ledger(receipt, run)):
        return None
    if run != workspace.run:
        storage.write(workspace.ledger(receipt.shard_id), data)
        copied = receipt.rows if run == state.finished else receipt.copied
        workspace.save_receipt(msgspec.structs.replace(receipt, placed=[], copied=copied))
    for name, checksum in receipt.checksums.items():
        own = workspace.staged(name, checksum)
        if run != workspace.run:
            workspace.store.move(workspace.staged(name, checksum, run), own)
        if (storage.checksum(own) or storage.checksum(workspace.path(name))) != checksum:
            return None
    return data


def ask_again(
    job: Job, shard: Shard, receipt: Receipt, entries: Ledger
) -> Iterator[EncodedRow] | None:
    """The rows of a reused shard, after new tries at downloads that may have failed in passing.

    The others are taken from its records. None where there is nothing to try.
    """
    if not any(one and one.verdict and one.verdict[2] in fetch.ASKED_AGAIN for one in entries):
        return None
    workspace, name, settings = Workspace.of(job), receipt.entry.name, job.recipe.shards
    staged = workspace.staged(name, receipt.entry.checksum)
    path = staged if storage.exists(staged) else workspace.path(name)
    stored = StoredShard(
        path, name, shard.id.split, settings.format, receipt.entry, None, settings.compression
    )
    held = Held(stored, job.recipe.features.with_classes(shard.vocabulary.classes), settings.batch)
    known = [row if isinstance(row, KnownRow) else KnownRow.of(row) for row in shard.rows.values()]
    for row, entry in zip(known, entries, strict=True):
        row.copy, row.origin, row.stamps = entry, entry.origin if entry else None, _stamps(job, row)
    return encode_rows(job, known, shard.vocabulary, lambda _: held)
