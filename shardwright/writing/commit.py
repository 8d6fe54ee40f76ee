"""Ends a run: checks it, records the swap in one write, and carries that out."""

from collections.abc import Iterable

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.dataset.exports import exports_for
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset, stray_names
from shardwright.errors import DataError, ShardwrightError, some
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.recipe.model import allowed_rejections
from shardwright.runtime import parallel
from shardwright.storage.base import Checksum, Conflict
from shardwright.web import urls
from shardwright.writing import changes, versions
from shardwright.writing.accounts import describe, rows_of, why_it_fails
from shardwright.writing.claim import LIST_FILES, our_names, refuse_strangers, visible_names
from shardwright.writing.doubts import doubts
from shardwright.writing.settings import Settings
from shardwright.writing.summary import Summary, finished_summary
from shardwright.writing.swap import complete_swap
from shardwright.writing.totals import Totals
from shardwright.writing.workspace import Receipt, State, Swap, Workspace


def commit_dataset(done: Iterable[Receipt], job: Job) -> Summary:
    workspace = Workspace.of(job)
    workspace.confirm()
    return commit_totals(Totals.of_run(job, done, workspace.plan().listed), job)


def commit_totals(totals: Totals, job: Job) -> Summary:
    """Repeating it, even after it has succeeded, changes nothing."""
    workspace = Workspace.of(job)
    if workspace.confirm().finished != job.token:
        job.require_same_source()
    complete_swap(workspace)
    plan, by_id = workspace.plan(), totals.receipts
    if set(by_id) != set(plan.shards):
        raise ShardwrightError(
            f"The shards in {workspace.folder} are not those planned. Run again."
        )
    receipts = [by_id[shard_id] for shard_id in plan.shards]
    dataset, files = describe(job, plan, receipts, totals), _lists(totals)
    _stop_if_it_fails(workspace, dataset, totals)
    _refuse_losses(workspace, totals.failed_downloads)
    for export in exports_for(job.recipe):
        files |= {name: [data] for name, data in export.files(dataset).items()}
    dataset.files = sorted(
        [*files, *(name for receipt in receipts for name in receipt.extra_files)]
    )
    changed = changes.add_up(job, plan, dataset, (receipt.changes for receipt in receipts))
    said = [*plan.warnings, *doubts(dataset, receipts), *changes.warnings(job, changed, dataset)]
    summary = finished_summary(workspace.folder, dataset, said)
    summary = msgspec.structs.replace(
        summary,
        reused_shards=sum(receipt.reused for receipt in receipts),
        layout=job.layout,
        changes=changed,
        splits_from=plan.splits_from,
        decoded=rows_of([receipt for receipt in receipts if not receipt.reused], decoded=True),
    )

    version, state = workspace.version(), workspace.confirm()
    present, ours = visible_names(workspace), our_names(workspace, state)
    refuse_strangers(workspace, dataset.file_names(), present - ours)
    if strays := stray_names(present - ours, dataset):
        summary.warnings.append(
            f"The output also holds {some(strays)}, which `validate` will flag."
        )
    move = _waiting_files(workspace, receipts)
    move |= _stage(workspace, files | {metadata.FILE_NAME: [metadata.to_json(dataset)]})
    remove = sorted(ours - dataset.file_names() - {metadata.FILE_NAME})
    state = state.with_settings(Settings.of(job))
    state.finished, state.side_files, state.seal = job.token, sorted(files), dataset.seal()
    _swap(
        workspace, state, version, Swap(move, remove, _public(summary, job), workspace.output.call)
    )
    return summary


def _public(summary: Summary, job: Job) -> Summary:
    """Returns the summary as the working folder may hold it while the swap is under way."""
    warnings = [*map(job.public_text, summary.warnings)]
    return msgspec.structs.replace(summary, output="", warnings=warnings)


def require_a_chance(job: Job, plan: Plan) -> None:
    """Ends a run before any image is read, if it has no shard or could never replace a dataset."""
    workspace = Workspace.of(job)
    if not (plan.shards or job.is_spread):
        commit_dataset([], job)
    rejected, first = plan.left_out.count("rejected"), plan.left_out.first_rejected
    setting = workspace.output.max_rejected
    too_many = rejected > allowed_rejections(setting, rejected + plan.kept)
    if first and too_many and storage.exists(workspace.path(metadata.FILE_NAME)):
        raise DataError(
            f"{rejected:,} of {plan.rows:,} rows would be left out, which is too many for "
            f"--max-rejected {setting}. The first is row {first.row}: {first.detail} "
            f"The dataset in {workspace.folder} was left as it is."
        )


def _stop_if_it_fails(workspace: Workspace, dataset: Metadata, totals: Totals) -> None:
    setting, aside = workspace.output.max_rejected, workspace.own("")[:-1]
    if not (why := why_it_fails(dataset, totals, setting, workspace.folder)):
        return
    version, state, files = workspace.version(), workspace.confirm(), _lists(totals)
    if storage.exists(workspace.path(metadata.FILE_NAME)):  # The lists there are that dataset's.
        for name, checksum in _stage(workspace, files).items():
            workspace.store.move(workspace.staged(name, checksum), f"{aside}/{name}")
        why = why_it_fails(dataset, totals, setting, aside)
        raise DataError(f"{why} The dataset in {workspace.folder} was left as it is.")
    ours = our_names(workspace, state)
    refuse_strangers(workspace, files, visible_names(workspace) - ours)
    stale = ours.intersection(LIST_FILES) - set(files)
    state.side_files = sorted({*state.side_files, *files} - stale)
    _swap(workspace, state, version, Swap(_stage(workspace, files), sorted(stale)))
    raise DataError(why)


def _refuse_losses(workspace: Workspace, failed: dict[str, str]) -> None:
    """The dataset may hold the last copy of an image whose link has died."""
    if not failed or workspace.confirm().finished == workspace.run:
        return
    dataset = StoredDataset.of(workspace.folder, tolerant=True)
    held = [name for shard in dataset.shards for name in versions.ids_in(dataset, shard)]
    # A link whose token was renewed has another id, and is still the same image.
    known, renewed = {*held, *urls.sole_links(held).values()}, urls.sole_links(failed)
    if lost := min((n for n in failed if n in known or renewed.get(n) in known), default=""):
        raise DataError(
            f"The dataset holds {lost}, which cannot be had now ({failed[lost]}). "
            "It was left as it is. Choose another output, or pass --overwrite to lose "
            "such images; finished shards are kept."
        )


def _waiting_files(workspace: Workspace, receipts: list[Receipt]) -> dict[str, Checksum]:
    """Those of the shards' files that are staged. Every other must be in its place already."""
    wanted = {name: checksum for r in receipts for name, checksum in r.checksums.items()}
    staged = set(map(workspace.own, storage.children(workspace.own("")[:-1])))
    waiting = {name: c for name, c in wanted.items() if workspace.staged(name, c) in staged}

    def require(name: str) -> None:
        path = workspace.staged(name, wanted[name]) if name in waiting else workspace.path(name)
        # A disk's lock keeps other jobs out, so its shards need not be read again.
        if workspace.store.locks and not workspace.output.own_steps:
            intact = storage.exists(path)
        else:
            intact = storage.checksum(path) == wanted[name]
        if not intact:
            workspace.confirm()
            raise ShardwrightError(f"{path} was changed by somebody else. Run the command again.")

    list(parallel.fetch(require, wanted))
    return waiting


def _lists(totals: Totals) -> dict[str, Iterable[bytes]]:
    return {name: totals.read_list(name) for name in totals.lists}


def _stage(workspace: Workspace, files: dict[str, Iterable[bytes]]) -> dict[str, Checksum]:
    checksums = {}
    for name, parts in files.items():
        with workspace.store.draft(workspace.own("file")) as draft:
            size = crc = 0
            for part in parts:
                size, crc = size + draft.file.write(part), google_crc32c.extend(crc, part)
            draft.publish(workspace.staged(name, (size, crc)), None)
        checksums[name] = size, crc
    return checksums


def _swap(workspace: Workspace, state: State, version: str, swap: Swap) -> None:
    try:
        workspace.save_state(msgspec.structs.replace(state, swap=swap), version)
    except Conflict:
        workspace.confirm()
        raise
    complete_swap(workspace, just_checked=True)
