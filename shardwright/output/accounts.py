"""Adds a run's receipts up to `dataset.json`, and says whether too many rows were lost."""

import collections

from shardwright.containers.fields import Kind
from shardwright.dataset import metadata
from shardwright.dataset.merged_features import merged_features
from shardwright.dataset.metadata import Metadata, RowCounts, SplitEntry
from shardwright.dataset.tables import features_table, recipe_table
from shardwright.errors import DataError, some
from shardwright.features import tag_of
from shardwright.features.base import Feature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.stored import StoredFeature
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.output.totals import RunTotals
from shardwright.planning.plan import Plan
from shardwright.planning.status import Status
from shardwright.recipe.model import allowed_rows
from shardwright.web import fetch
from shardwright.workspace import locations
from shardwright.workspace.receipt import Receipt

_LIMIT = Status.LIMIT.reason


def describe(job: Job, plan: Plan, receipts: list[Receipt], totals: RunTotals) -> Metadata:
    vocabulary = Vocabulary.of(plan.vocabulary)
    splits = {}
    for name, labelled in plan.labelled.items():
        own = [receipt for receipt in receipts if receipt.shard_id.split == name]
        labels = totals.labels[name]
        shards = [receipt.entry for receipt in own]
        splits[name] = SplitEntry(
            records=sum(shard.records for shard in shards),
            samples=sum(shard.samples for shard in shards),
            labelled=labelled,
            labels={vocabulary.name(number): labels[number] for number in sorted(labels)},
            shards=shards,
        )
    issues, past_limit = totals.issues, plan.issues.reasons.get("filtered", {}).get(_LIMIT)
    if past_limit and _LIMIT not in issues.reasons.get("filtered", {}):
        issues.add("filtered", _LIMIT, past_limit)  # There were too many to list.
    written, samples = totals.written_rows, sum(s.samples for s in splits.values())
    rows = RowCounts(plan.rows, written, issues.count("rejected"), issues.count("filtered"))
    rows.samples = None if samples == written else samples
    features = Features(job.recipe.features | _added_features(receipts, samples))
    if job.carried_features:
        parts = {"the source": features, "the dataset": job.carried_features}
        features = merged_features(
            {n: f.with_classes(vocabulary.classes) for n, f in parts.items()}
        )
    return Metadata(
        format_version=metadata.FORMAT_VERSION,
        requires=metadata.requirements(_kinds(features), [job.recipe.shards.format]),
        rows=rows,
        reasons=issues.reasons,
        recipe_table=locations.hide_templates(recipe_table(job.recipe)),
        features_table=locations.hide_templates(
            features_table(features.with_classes(vocabulary.classes))
        ),
        splits=splits,
        vocabulary=vocabulary.numbers,
        files=[],
        kept_splits=plan.kept_splits,
        retired_labels=plan.retired_labels,
        appended=job.appends,
    )


def why_it_fails(dataset: Metadata, totals: RunTotals, setting: str, folder: str) -> str | None:
    """Returns None if the dataset may be finished. `folder` is where the rows are listed."""
    rows = dataset.rows
    if rows.written + rows.rejected + rows.filtered != rows.read:
        return f"Rows went missing, so the dataset is not finished: {rows}."
    first = totals.first_rejected
    allowed = allowed_rows(setting, rows.read - rows.filtered)
    too_many = rows.rejected > allowed
    lost = [issue for part in totals.parts for issue in part.partly_lost]
    if not too_many and rows.rejected + len(lost) > allowed:
        issue = lost[0]
        return (
            f"{len(lost):,} file(s) could be read only in part, which counts for --max-rejected "
            f"{setting}. One is row {issue.row}, {issue.path}: {issue.detail} All are listed "
            f"in {folder}/adjusted.csv."
        )
    if first and (too_many or not rows.written):
        counts = (f"{count:,} {reason}" for reason, count in dataset.reasons["rejected"].items())
        remedy = " Fix them, or raise --max-rejected; finished shards are kept."
        transient = sum(dataset.reasons["rejected"].get(reason, 0) for reason in fetch.TRANSIENT)
        hint = f" {fetch.THE_NETWORK}" if transient > 0.9 * rows.read else ""
        return (
            f"{rows.rejected:,} of {rows.read:,} rows were rejected ({some(counts)}), "
            + (f"more than --max-rejected {setting}. " if too_many else "and none was written. ")
            + f"The first is row {first.row}, {first.path or first.id}: {first.detail} "
            f"All are listed in {folder}/rejected.csv.{remedy if rows.written else ''}{hint}"
        )
    return None if rows.written else f"The filters left no row. See {folder}/filtered.csv."


def only_downloads_failed(dataset: Metadata, setting: str) -> bool:
    """True if few enough rows would be rejected once the servers answer again."""
    rows, reasons = dataset.rows, dataset.reasons.get("rejected", {})
    transient = sum(reasons.get(reason, 0) for reason in fetch.TRANSIENT)
    allowed = allowed_rows(setting, rows.read - rows.filtered)
    return bool(transient) and rows.rejected - transient <= allowed


def _kinds(features: Features) -> list[str]:
    is_grey = any(image.channels == 1 for image in features.having(ImageFeature).values())
    kinds = [*map(tag_of, features.values())]
    return [*kinds, metadata.GREY] if is_grey else kinds


def _added_features(receipts: list[Receipt], samples: int) -> dict[str, Feature]:
    """Returns the keys that a user's own step added."""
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
