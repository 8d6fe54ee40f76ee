"""Ends a run: checks it, records the swap in one write, and carries that out."""

from collections.abc import Callable, Iterable
from typing import NoReturn

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.dataset import metadata, record_index
from shardwright.dataset.exports import exports_for
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset, stray_names
from shardwright.errors import Busy, DataError, DownloadsFailed, StrictStop, some
from shardwright.job.model import Job
from shardwright.job.previous import Uncommitted
from shardwright.job.summary import Summary
from shardwright.manifest.rows import RowIssue
from shardwright.notices import Notice
from shardwright.output import documents, lists, mask_values, remember, strict
from shardwright.output.accounts import describe, only_downloads_failed, why_it_fails
from shardwright.output.claim import LIST_FILES, foreign_names, our_names, refuse_foreign_files
from shardwright.output.lists import ListPart
from shardwright.output.shard_file import FinishedShard
from shardwright.output.totals import RunTotals
from shardwright.output.warnings import warnings
from shardwright.planning import removals
from shardwright.planning.plan import Plan
from shardwright.recipe.model import allowed_rows
from shardwright.runtime import parallel
from shardwright.sources import reviews
from shardwright.storage.base import Checksum, Conflict, checksum_of
from shardwright.update import changes
from shardwright.web import fetch, urls
from shardwright.workspace import finished
from shardwright.workspace.folder import HISTORY, UNCOMMITTED, State, Swap, Workspace
from shardwright.workspace.receipt import Receipt
from shardwright.workspace.settings import Settings
from shardwright.workspace.swap import complete_swap

NEEDS_SECOND_PASS = "needs_second_pass"
"""The one warning of a run that has committed nothing."""


def commit_dataset(job: Job, results: Iterable[FinishedShard | ListPart]) -> Summary:
    """Checks the run and swaps its files in. Repeating that, even later, changes nothing."""
    workspace, totals = Workspace.of(job), RunTotals.of(results)
    if workspace.confirm().finished != job.run_id:
        job.require_same_source()
    complete_swap(workspace)
    plan = workspace.plan()
    if set(totals.receipts) != set(plan.shards):
        raise Busy(f"The shards in {workspace.folder} are not those planned. Run again.")
    receipts = [totals.receipts[shard_id] for shard_id in plan.shards]
    dataset, files = describe(job, plan, receipts, totals), lists.files_of(totals.parts)
    _stop_if_it_fails(job, dataset, totals)
    _refuse_losses(workspace, totals.parts)
    filtered = totals.filtered if plan.counts_filtered_files else removals.Removed()
    removals.stop_if_too_many(job, plan.removed + totals.rejected + filtered)
    remembered = remember.remember(job, plan, totals)
    if remembered.needs_second_pass:
        return _leave_uncommitted(job, plan, dataset, totals, receipts)
    for export in exports_for(job.recipe):
        files |= {name: [data] for name, data in export.files(dataset).items()}
    files[record_index.FILE_NAME] = [receipt.index for receipt in _in_order(dataset, receipts)]
    if plan.reviewed:
        files[reviews.FILE_NAME] = [plan.reviewed]
    version, state = workspace.version(), workspace.confirm()
    ours = our_names(workspace, state)
    foreign = foreign_names(workspace, ours)
    licences = documents.licences_of(job, state, ours, foreign)
    files |= {name: [data] for name, data in licences.carried.items()}
    dataset.files = sorted(
        [*files, *(name for receipt in receipts for name in receipt.extra_files)]
    )
    refuse_foreign_files(workspace, dataset.file_names(), foreign)
    card, of_card = documents.refreshed_card(workspace.folder, dataset, ours, licences)
    summary = _summary(job, plan, dataset, totals, stray_names(foreign, dataset))
    leaks = remember.warnings(job, plan, totals, remembered.leaks)
    summary = summary.with_warnings([*summary.notices(), *leaks, *licences.warnings, *of_card])
    summary = msgspec.structs.replace(summary, licences=list(licences.carried))
    if why := strict.objection(workspace.output, summary.notices()):
        _refuse(workspace, totals, StrictStop, lambda _: why)
    storage.write(workspace.own(HISTORY), history := remembered.history.dumps())
    move = _waiting_files(workspace, receipts)
    last = card | {metadata.FILE_NAME: metadata.to_json(dataset)}
    move |= _stage(workspace, files | {name: [data] for name, data in last.items()})
    remove = sorted(ours - dataset.file_names() - last.keys() - licences.owners.keys())
    state = state.with_settings(Settings.of(job))
    state.finished, state.side_files = job.run_id, sorted(files)
    state.licences = {name: checksum_of(data) for name, data in licences.carried.items()}
    state.fingerprint, state.history = dataset.fingerprint(), checksum_of(history)
    _swap(
        workspace, state, version, Swap(move, remove, _public(summary, job), workspace.output.call)
    )
    return summary


def _in_order(dataset: Metadata, receipts: list[Receipt]) -> list[Receipt]:
    by_name = {receipt.entry.name: receipt for receipt in receipts}
    return [by_name[entry.name] for split in dataset.splits.values() for entry in split.shards]


def _leave_uncommitted(
    job: Job, plan: Plan, dataset: Metadata, totals: RunTotals, receipts: list[Receipt]
) -> Summary:
    """Leaves the run's shards for a second pass, which copies their pictures and decodes none."""
    workspace = Workspace.of(job)
    places = {
        name: workspace.staged(name, checksum).removeprefix(f"{workspace.folder}/")
        for name, checksum in _waiting_files(workspace, receipts).items()
    }
    storage.write(workspace.own(UNCOMMITTED), msgspec.json.encode(Uncommitted(dataset, places)))
    notice = Notice(NEEDS_SECOND_PASS, "Identical pictures lie in several splits.")
    return _summary(job, plan, dataset, totals, []).with_warnings([notice])


def _summary(
    job: Job, plan: Plan, dataset: Metadata, totals: RunTotals, strays: list[str]
) -> Summary:
    changed = changes.add_up(job, plan, dataset, totals.changes)
    notices = [
        *plan.warnings,
        *(warning for part in totals.parts for warning in part.warnings),
        *warnings(dataset, totals),
        *changes.warnings(job, plan, changed, dataset),
    ]
    if strays:
        message = f"The output also holds {some(strays)}, which `validate` will flag."
        notices.append(Notice("foreign_files", message))
    return msgspec.structs.replace(
        Summary.of_dataset(Workspace.of(job).folder, dataset).with_warnings(notices),
        reused_shards=len(totals.reused),
        layout=job.layout,
        changes=changed,
        splits_from=plan.splits_from,
        decoded=totals.decoded_rows,
        cropped=round(totals.observed.cropped / max(1, totals.observed.bucketed), 4),
        most_cropped=round(totals.observed.most_cropped, 4),
    )


def _public(summary: Summary, job: Job) -> Summary:
    """Returns the summary as the working folder may hold it while the swap is under way."""
    messages = [*map(job.public_text, summary.warnings)]
    return msgspec.structs.replace(summary, output="", warnings=messages)


def stop_early_if_too_many_rejected(job: Job, issues: list[RowIssue]) -> None:
    """Ends a run before any image is read, if it could never replace the dataset that is there.

    It is called with the issues of each block. Only that with the first rejected row raises.
    """
    if not any(issue.kind == "rejected" for issue in issues):
        return
    workspace = Workspace.of(job)
    plan, setting = workspace.cached_plan(), workspace.output.max_rejected
    rejected = plan.issues.count("rejected")
    too_many = rejected > allowed_rows(setting, rejected + plan.kept)
    first = next((issue for issue in issues if issue.index == plan.first_rejected), None)
    if first and too_many and plan.shards and storage.exists(workspace.path(metadata.FILE_NAME)):
        raise DataError(
            f"{rejected:,} of {plan.rows:,} rows would be left out, which is too many for "
            f"--max-rejected {setting}. The first is row {first.row}: {first.detail} "
            f"The dataset in {workspace.folder} was left as it is."
        )


def _stop_if_it_fails(job: Job, dataset: Metadata, totals: RunTotals) -> None:
    workspace = Workspace.of(job)
    setting = workspace.output.max_rejected
    of_masks = mask_values.fault(job, dataset.vocabulary.values(), totals.observed)

    def why(lists_in: str) -> str:
        return why_it_fails(dataset, totals, setting, lists_in) or of_masks or ""

    if why(workspace.folder):
        may_pass = not of_masks and only_downloads_failed(dataset, setting)
        _refuse(workspace, totals, DownloadsFailed if may_pass else DataError, why)


def _refuse(
    workspace: Workspace, totals: RunTotals, error: type[DataError], why: Callable[[str], str]
) -> NoReturn:
    """Saves the run's lists of rows, and raises. `why` is given the folder that they are in."""
    version, state, files = workspace.version(), workspace.confirm(), lists.files_of(totals.parts)
    if storage.exists(workspace.path(metadata.FILE_NAME)):  # The lists there are that dataset's.
        aside = workspace.own("")[:-1]
        for name, checksum in _stage(workspace, files).items():
            workspace.store.move(workspace.staged(name, checksum), f"{aside}/{name}")
        raise error(f"{why(aside)} The dataset in {workspace.folder} was left as it is.")
    ours = our_names(workspace, state)
    refuse_foreign_files(workspace, files, foreign_names(workspace, ours))
    stale = ours.intersection(LIST_FILES) - set(files)
    state.side_files, state.was_refused = sorted({*state.side_files, *files} - stale), True
    _swap(workspace, state, version, Swap(_stage(workspace, files), sorted(stale)))
    raise error(why(workspace.folder))


def _refuse_losses(workspace: Workspace, parts: list[ListPart]) -> None:
    """Stops an update that would lose an image whose link has died, and may be the last copy."""
    failed = {name: reason for part in parts for name, reason in part.failed_downloads.items()}
    if not failed or workspace.confirm().finished == workspace.run:
        return
    dataset = StoredDataset.of(workspace.folder, tolerant=True)
    held = [name for shard in dataset.shards for name in finished.ids_in(dataset, shard)]
    # A link whose token was renewed has another id, and is still the same image.
    known, renewed = {*held, *urls.sole_links(held).values()}, urls.sole_links(failed)
    if lost := min((n for n in failed if n in known or renewed.get(n) in known), default=""):
        is_transient = failed[lost] in fetch.TRANSIENT
        remedy = "Run the same command again later" if is_transient else "Choose another output"
        raise (DownloadsFailed if is_transient else DataError)(
            f"The dataset holds {lost}, which could not be fetched in this run ({failed[lost]}). "
            f"The dataset was left as it is. {remedy}, or pass --overwrite to drop such images; "
            "finished shards are kept."
        )


def _waiting_files(workspace: Workspace, receipts: list[Receipt]) -> dict[str, Checksum]:
    """Returns the shards' files that are staged. Every other must be in its place already."""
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
            raise Conflict(f"{path} was changed by somebody else. Run the command again.")

    list(parallel.fetch(require, wanted))
    return waiting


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
