"""Accounts for every row, and only then writes `dataset.json`."""

import collections
import contextlib
from collections.abc import Iterable

from shardwright import storage
from shardwright.containers.fields import Kind
from shardwright.dataset import metadata
from shardwright.dataset.exports import exports_for
from shardwright.dataset.metadata import Metadata, RowCounts, ShardEntry, SplitEntry
from shardwright.dataset.stored import stray_files
from shardwright.dataset.tables import features_table, recipe_table
from shardwright.errors import DataError, ShardwrightError, some
from shardwright.features import tag_of
from shardwright.features.base import Feature
from shardwright.features.collection import Features
from shardwright.features.stored import StoredFeature
from shardwright.manifest import spreadsheet
from shardwright.manifest.rows import ListedRow
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.recipe.model import allowed_rejections
from shardwright.runtime import parallel
from shardwright.writing.summary import Summary, count_reasons
from shardwright.writing.workspace import Receipt, Workspace

_LIST_COLUMNS = ("row", "id", "path", "reason", "detail")
LIST_FILES = ("rejected.csv", "filtered.csv", "adjusted.csv")


def claim_output(job: Job, plan: Plan) -> None:
    workspace = Workspace.of(job)
    _require_a_chance(workspace, plan)
    exported = (name for export in exports_for(job.recipe) for name in export.FILE_NAMES)
    # `convert` holds the lock throughout. A user's own pipeline at least respects it.
    with workspace.locked() if workspace.output.own_steps else contextlib.nullcontext():
        workspace.claim(job, plan, [*LIST_FILES, *exported])
    if not plan.shards:  # No shard will reach the last step, which lists the rows and fails.
        commit_dataset([], job)


def _require_a_chance(workspace: Workspace, plan: Plan) -> None:
    """If the plan alone rejects too many rows, an existing dataset is not touched."""
    rejected = [line for line in plan.listed if line.kind == "rejected"]
    setting = workspace.output.max_rejected
    fails = len(rejected) > allowed_rejections(setting, len(rejected) + sum(plan.sizes))
    if (fails or not plan.shards) and storage.exists(workspace.path(metadata.FILE_NAME)):
        first = (rejected or plan.listed)[0]
        raise DataError(
            f"{len(rejected or plan.listed):,} of {plan.rows:,} rows would be left out, which "
            f"is too many for --max-rejected {setting}. The first is row {first.row}: "
            f"{first.detail} The dataset in {workspace.folder} was left as it is."
        )


def commit_dataset(done: Iterable[Receipt], job: Job) -> Summary:
    workspace = Workspace.of(job)
    workspace.confirm(job)
    plan = workspace.plan()
    receipts = {receipt.shard_id: receipt for receipt in done}
    if set(receipts) != set(plan.shards):
        raise ShardwrightError(
            f"The shards in {workspace.folder} are not those planned. Run again."
        )
    ordered = [receipts[shard_id] for shard_id in plan.shards]
    listed = sorted([*plan.listed, *(n for r in ordered for n in r.listed)], key=lambda n: n.index)
    dataset = _describe(job, plan, ordered, listed)
    files = _list_files(listed)
    try:
        _require_enough(dataset, listed, workspace)
        for export in exports_for(job.recipe):
            files |= export.files(dataset)
    finally:
        workspace.write_files(files)
    dataset.files = sorted([*files, *(name for r in ordered for name in r.extra_files)])
    list(parallel.fetch(lambda receipt: _require_in_place(workspace, receipt.entry), ordered))
    workspace.tidy(job)
    workspace.confirm(job)
    storage.write(workspace.path(metadata.FILE_NAME), metadata.to_json(dataset))
    if strays := stray_files(workspace.folder, dataset):
        plan.warnings.append(f"The output also holds {some(strays)}, which `validate` will flag.")
    return Summary(
        workspace.folder,
        **{key: getattr(dataset.rows, key) for key in ("read", "written", "rejected", "filtered")},
        splits={name: split.samples for name, split in dataset.splits.items()},
        labels=len(dataset.labels.names),
        shards=len(ordered),
        reused_shards=sum(receipt.reused for receipt in ordered),
        size=sum(receipt.entry.size for receipt in ordered),
        reasons=dataset.reasons,
        warnings=plan.warnings,
    )


def _describe(job: Job, plan: Plan, receipts: list[Receipt], listed: list[ListedRow]) -> Metadata:
    vocabulary = Vocabulary.of(plan.vocabulary)
    splits = {}
    for name, labelled in plan.labelled.items():
        own = [receipt for receipt in receipts if receipt.shard_id.split == name]
        labels: collections.Counter[int] = collections.Counter()
        for receipt in own:
            labels.update(receipt.labels)
        shards = [receipt.entry for receipt in own]
        splits[name] = SplitEntry(
            records=sum(shard.records for shard in shards),
            samples=sum(shard.samples for shard in shards),
            labelled=labelled,
            labels={vocabulary.name(number): labels[number] for number in sorted(labels)},
            shards=shards,
        )
    kinds = collections.Counter(line.kind for line in listed)
    written, samples = sum(r.rows for r in receipts), sum(s.samples for s in splits.values())
    rows = RowCounts(plan.rows, written, kinds["rejected"], kinds["filtered"])
    rows.samples = None if samples == written else samples
    features = Features(job.recipe.features | _added_features(receipts, samples))
    return Metadata(
        format_version=metadata.FORMAT_VERSION,
        requires=metadata.requirements(map(tag_of, features.values()), [job.recipe.shards.format]),
        rows=rows,
        reasons=count_reasons(listed),
        recipe_table=recipe_table(job.recipe),
        features_table=features_table(features.with_classes(vocabulary.classes)),
        splits=splits,
        vocabulary=vocabulary.numbers,
        files=[],
    )


def _added_features(receipts: list[Receipt], samples: int) -> dict[str, Feature]:
    """Keys that a user's own step added."""
    forms = collections.defaultdict[str, collections.Counter[tuple[Kind, int]]](collections.Counter)
    for (key, kind, count), uses in (entry for receipt in receipts for entry in receipt.added):
        forms[key][kind, count] += uses
    features: dict[str, Feature] = {}
    for key, seen in sorted(forms.items()):
        (kind, count), (last, _) = min(seen), max(seen)
        if kind != last:
            raise DataError(f"Your step gave {key!r} both {kind} and {last} values. Choose one.")
        fixed = seen[kind, count] == samples
        features[key] = StoredFeature(kind=kind, count=(count or None) if fixed else None)
    return features


def _require_enough(dataset: Metadata, listed: list[ListedRow], workspace: Workspace) -> None:
    rows, setting = dataset.rows, workspace.output.max_rejected
    if rows.written + rows.rejected + rows.filtered != rows.read:
        raise ShardwrightError(f"Rows went missing, so the dataset is not finished: {rows}.")
    first = next((line for line in listed if line.kind == "rejected"), None)
    too_many = rows.rejected > allowed_rejections(setting, rows.read - rows.filtered)
    if first and (too_many or not rows.written):
        reasons = some(
            f"{count:,} {reason}" for reason, count in dataset.reasons["rejected"].items()
        )
        remedy = (
            "Mend them, or raise --max-rejected; finished shards are kept." if rows.written else ""
        )
        raise DataError(
            f"{rows.rejected:,} of {rows.read:,} rows were rejected ({reasons}), "
            + (f"more than --max-rejected {setting}. " if too_many else "and none was written. ")
            + f"The first is row {first.row}, {first.path or first.id}: {first.detail} "
            f"All are listed in {workspace.path('rejected.csv')}. {remedy}".strip()
        )
    if not rows.written:
        raise DataError(f"The filters left no row. See {workspace.path('filtered.csv')}.")


def _require_in_place(workspace: Workspace, entry: ShardEntry) -> None:
    """Without a lock, a job that lost the output to us may have replaced a shard since."""
    path = workspace.path(entry.name)
    if not storage.writable(path).locks:
        intact = storage.at(path).checksum(path) == (entry.size, int(entry.crc32c, 16))
    else:
        intact = storage.exists(path)
    if not intact:
        raise ShardwrightError(f"{path} was changed by somebody else. Run the same command again.")


def _list_files(listed: list[ListedRow]) -> dict[str, bytes]:
    files = {}
    for kind in sorted({line.kind for line in listed}):
        lines = ([getattr(n, column) for column in _LIST_COLUMNS] for n in listed if n.kind == kind)
        files[f"{kind}.csv"] = spreadsheet.to_csv([_LIST_COLUMNS, *lines])
    return files
