"""Adds a run's receipts up to `dataset.json`, and lists the rows that were left out."""

import collections
from collections.abc import Iterator

import msgspec

from shardwright.containers.fields import Kind
from shardwright.dataset import metadata
from shardwright.dataset.metadata import Metadata, RowCounts, SplitEntry
from shardwright.dataset.tables import features_table, recipe_table
from shardwright.errors import DataError, some
from shardwright.features import tag_of
from shardwright.features.base import Feature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.stored import StoredFeature
from shardwright.manifest import spreadsheet
from shardwright.manifest.rows import ListedRow
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.recipe.model import allowed_rejections
from shardwright.web import fetch
from shardwright.writing.samples import TILES_LEFT_OUT
from shardwright.writing.summary import count_reasons
from shardwright.writing.workspace import Receipt

TILES_LOST = "tiles_lost"
_LIST_COLUMNS = ("row", "id", "path", "reason", "detail")


def rows_of(receipts: list[Receipt], *, decoded: bool = False) -> int:
    cut = {index for r in receipts for index, anew in r.runs.items() if anew or not decoded}
    return len(cut) + sum(r.rows - r.copied * decoded for r in receipts)


def lines_of(receipts: list[Receipt]) -> Iterator[ListedRow]:
    """A row whose runs of tiles fared differently is written, and listed as adjusted."""
    written, by_row = {index for r in receipts for index in r.runs}, collections.defaultdict(list)
    for line in (line for receipt in receipts for line in receipt.listed):
        by_row[line.index].append(line)
    for index, lines in by_row.items():
        left_out = [line for line in lines if line.kind != "adjusted"]
        if index in written:
            changed = map(_as_adjusted, lines)
            yield from {(line.reason, line.detail): line for line in changed}.values()
        else:
            yield from sorted(left_out, key=lambda line: line.kind != "rejected")[:1] or lines


def _as_adjusted(line: ListedRow) -> ListedRow:
    if line.kind == "adjusted":
        return line
    reason, detail = (TILES_LOST, line.detail) if line.kind == "rejected" else TILES_LEFT_OUT
    return msgspec.structs.replace(line, kind="adjusted", reason=reason, detail=detail)


def describe(job: Job, plan: Plan, receipts: list[Receipt], listed: list[ListedRow]) -> Metadata:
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
    written, samples = rows_of(receipts), sum(s.samples for s in splits.values())
    rows = RowCounts(plan.rows, written, kinds["rejected"], kinds["filtered"])
    rows.samples = None if samples == written else samples
    features = Features(job.recipe.features | _added_features(receipts, samples))
    return Metadata(
        format_version=metadata.FORMAT_VERSION,
        requires=metadata.requirements(_kinds(features), [job.recipe.shards.format]),
        rows=rows,
        reasons=count_reasons(listed),
        recipe_table=recipe_table(job.recipe),
        features_table=features_table(features.with_classes(vocabulary.classes)),
        splits=splits,
        vocabulary=vocabulary.numbers,
        files=[],
        kept_splits=plan.kept_splits,
    )


def why_it_fails(
    dataset: Metadata, listed: list[ListedRow], setting: str, folder: str
) -> str | None:
    """`folder` is where the rows are listed."""
    rows = dataset.rows
    if rows.written + rows.rejected + rows.filtered != rows.read:
        return f"Rows went missing, so the dataset is not finished: {rows}."
    first = next((line for line in listed if line.kind == "rejected"), None)
    allowed = allowed_rejections(setting, rows.read - rows.filtered)
    too_many, lost = rows.rejected > allowed, {n.index: n for n in listed if n.reason == TILES_LOST}
    if not too_many and rows.rejected + len(lost) > allowed:
        line = lost[min(lost)]
        return (
            f"{len(lost):,} image(s) could be read only in part, which counts for --max-rejected "
            f"{setting}. The first is row {line.row}, {line.path}: {line.detail} All are listed "
            f"in {folder}/adjusted.csv."
        )
    if first and (too_many or not rows.written):
        counts = (f"{count:,} {reason}" for reason, count in dataset.reasons["rejected"].items())
        remedy = " Mend them, or raise --max-rejected; finished shards are kept."
        passing = sum(dataset.reasons["rejected"].get(reason, 0) for reason in fetch.PASSING)
        hint = f" {fetch.THE_NETWORK}" * (passing > 0.9 * rows.read)
        return (
            f"{rows.rejected:,} of {rows.read:,} rows were rejected ({some(counts)}), "
            + (f"more than --max-rejected {setting}. " if too_many else "and none was written. ")
            + f"The first is row {first.row}, {first.path or first.id}: {first.detail} "
            f"All are listed in {folder}/rejected.csv.{remedy * bool(rows.written)}{hint}"
        )
    return None if rows.written else f"The filters left no row. See {folder}/filtered.csv."


def list_files(listed: list[ListedRow]) -> dict[str, bytes]:
    files = {}
    for kind in sorted({line.kind for line in listed}):
        lines = ([getattr(n, column) for column in _LIST_COLUMNS] for n in listed if n.kind == kind)
        files[f"{kind}.csv"] = spreadsheet.to_csv([_LIST_COLUMNS, *lines])
    return files


def _kinds(features: Features) -> list[str]:
    is_grey = any(image.channels == 1 for image in features.having(ImageFeature).values())
    return [*map(tag_of, features.values()), *[metadata.GREY] * is_grey]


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
