"""Finds a shard that an earlier run made from the same rows and files."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from shardwright import storage
from shardwright.dataset.stored import StoredShard
from shardwright.encoding.load import current_etags
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.planning.tasks import ShardTask
from shardwright.runtime import parallel
from shardwright.update.cache import ImageCache, Match
from shardwright.update.stored_samples import ReadableShard
from shardwright.workspace import ledger
from shardwright.workspace.folder import State, Workspace
from shardwright.workspace.ledger import Ledger
from shardwright.workspace.receipt import Receipt
from shardwright.workspace.settings import digest


class EarlierShard(NamedTuple):
    receipt: Receipt
    ledger: Ledger


def reuse_shard(
    job: Job, task: ShardTask, rows: Sequence[Row], matches: Mapping[int, Match], inputs: str
) -> EarlierShard | None:
    """Makes such a shard this run's, and removes the other staged attempts at it."""
    workspace, found = Workspace.of(job), None
    state = workspace.confirm()

    @functools.cache
    def sources() -> str:
        each = parallel.fetch if job.resources.slow_files else map
        return digest(list(each(functools.partial(_etags, job, matches), rows)))

    def is_wanted(receipt: Receipt, run: str) -> bool:
        if workspace.output.fresh or receipt.inputs != inputs or not receipt.index:
            return False
        if not (job.reuses_finished_rows or _is_unfinished_work(job, receipt, run, state)):
            return False
        # A failed download is no reason to lose an image that the dataset still holds.
        rejected = (matches.get(one.index) for one in receipt.issues if one.kind == "rejected")
        if any(entry.samples for match in rejected if match for entry in match.entries):
            return False
        return receipt.sources == sources()

    # The files of the first pass stay where they are, since any shard may copy from them.
    first_pass = {version.run for version in job.previous if version.uncommitted}
    for run in (run for run in (job.run_id, *state.earlier) if run not in first_pass):
        if (receipt := workspace.receipt(task.id, run)) is None:
            continue
        if (
            not found
            and is_wanted(receipt, run)
            and (data := _take(workspace, receipt, run, state))
        ):
            found = EarlierShard(receipt, ledger.loads(data))
        for name, checksum in receipt.checksums.items() if run != job.run_id else ():
            workspace.store.delete(workspace.staged(name, checksum, run))
    return found


def cache_from(
    job: Job,
    task: ShardTask,
    rows: Sequence[Row],
    matches: Mapping[int, Match],
    earlier: EarlierShard,
) -> ImageCache:
    """Returns a cache of an earlier shard's images, so that only its failed downloads are tried."""
    workspace, entry, settings = Workspace.of(job), earlier.receipt.entry, job.recipe.shards
    staged = workspace.staged(entry.name, entry.checksum)
    path = staged if storage.exists(staged) else workspace.path(entry.name)
    stored = StoredShard(
        path, entry.name, task.id.split, settings.format, entry, None, settings.compression
    )
    features = job.recipe.features.with_classes(task.vocabulary.classes)
    own: dict[int, Match] = {}
    for row, held in zip(rows, earlier.ledger, strict=True):
        if held:
            own.setdefault(row.index, Match(etags=_etags(job, matches, row))).entries.append(held)
    return ImageCache(job, own, lambda _: ReadableShard(stored, features, settings.batch))


def _is_unfinished_work(job: Job, receipt: Receipt, run: str, state: State) -> bool:
    """True for a shard that an interrupted run made, with no row of a finished dataset."""
    is_finished = run == state.finished and not Workspace.of(job).output.is_first_pass
    return not (is_finished or receipt.cached_rows or not all(receipt.partial_rows.values()))


def _etags(job: Job, matches: Mapping[int, Match], row: Row) -> list[str | None]:
    match = matches.get(row.index)
    return match.etags if match and match.etags else current_etags(job, row)


def _take(workspace: Workspace, receipt: Receipt, run: str, state: State) -> bytes | None:
    """Moves the shard's files into this run. Returns its ledger, or None if a file is damaged."""
    if not (data := workspace.read_ledger(receipt, run)):
        return None
    if run != workspace.run:
        storage.write(workspace.ledger(receipt.shard_id), data)
        own_receipt = msgspec.structs.replace(receipt, placed=[])
        if run == state.finished:
            own_receipt.cached_rows = receipt.rows
            own_receipt.partial_rows = dict.fromkeys(receipt.partial_rows, False)
        workspace.save_receipt(own_receipt)
    for name, checksum in receipt.checksums.items():
        own = workspace.staged(name, checksum)
        if run != workspace.run:
            workspace.store.move(workspace.staged(name, checksum, run), own)
        if (storage.checksum(own) or storage.checksum(workspace.path(name))) != checksum:
            return None
    return data
