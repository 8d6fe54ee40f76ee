"""Turns a call into a job, and checks all that can be checked before anything is written."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.dataset.exports import exports_for
from shardwright.errors import DataError, Filtered, UsageError
from shardwright.features.base import Feature
from shardwright.features.collection import Features
from shardwright.features.protocols import Geometric, Labelled, ReadsSideFiles
from shardwright.manifest.columns import ID_COLUMNS, SPLIT_COLUMNS, Columns
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job, Output
from shardwright.recipe import loading, naming, options
from shardwright.recipe.model import Recipe, Splits, allowed_rejections
from shardwright.recipe.option_table import flag
from shardwright.sources import LAYOUTS, label_files
from shardwright.sources.recognition import recognise, suitable_recipe
from shardwright.sources.rows import read_rows
from shardwright.sources.table import Source, Table
from shardwright.writing.claim import LIST_FILES
from shardwright.writing.trial import check_record_size, try_rows
from shardwright.writing.workspace import Workspace

_ROWS_SEARCHED = 200
_OVERLAP = "The output would be written over the source. Choose another folder."
_FIXED_IN_RECORDS = (
    "recipe", "image", "label", "keep", "label_encoding", "multi_label", "stats", "mask",
    "colour_map",
)  # fmt: skip
_FIXED_IN_ARRAYS = (*_FIXED_IN_RECORDS, "encoding")


@dataclasses.dataclass(frozen=True)
class Prepared:
    job: Job
    columns: list[str]
    head: list[Row]
    warnings: list[str]
    not_found: str | None
    """Set where no file of the first rows exists, which a real run refuses."""

    def runnable_job(self) -> Job:
        if self.not_found:
            raise UsageError(self.not_found)
        return self.job


def make_job(
    source: Source,
    recipe_name: str | os.PathLike[str] | None,
    given: Mapping[str, Any],
    *,
    output: Output | None = None,
    workers: int | None = None,
    measuring: bool = False,
    one_split: bool = False,
) -> Prepared:
    """With `measuring`, the job is for `stats`: it keeps the pictures and their raw values.

    With `one_split` too, it also keeps all that decides a row's split.
    """
    if output:
        _check_output(output, source)
        state = Workspace(output).state()
        output = dataclasses.replace(output, follows=state.run if state else "")
    recipe, folder = loading.load(os.fspath(recipe_name or "default"))
    chosen = {"layout": given.get("layout")}
    recipe = options.apply(recipe, chosen) if chosen["layout"] else recipe
    if better := suitable_recipe(source, recipe, was_named=bool(recipe_name)):
        recipe, folder = loading.load(better)
        recipe = options.apply(recipe, chosen)
    layout = recognise(source, recipe)
    if own_features := LAYOUTS[layout].features:
        recipe = _recipe_of_records(own_features(source), {"recipe": recipe_name, **given})
    recipe = options.apply(recipe, given)
    if not measuring:
        features = recipe.features.changed(ReadsSideFiles, lambda key, f: f.resolve(key, folder))
        recipe = recipe.replace(features=features)
    table = LAYOUTS[layout].read(source, recipe, None)
    if output and table.files:
        _refuse_overlap(output, source, table.files)
    recipe = _for_measuring(recipe, one_split or bool(given.get("labels"))) if measuring else recipe
    root = storage.absolute(source.image_root) if source.image_root else table.root
    job = Job(source, layout, root, recipe, workers=workers, output=output)
    vocabulary = _vocabulary(job, table, folder)
    job = dataclasses.replace(job, vocabulary=vocabulary, recipe=_bind(job, table))
    _check(job.recipe)
    wanted = (row for row in read_rows(table, job.recipe) if not isinstance(row.problem, Filtered))
    head = list(itertools.islice(wanted, _ROWS_SEARCHED))
    if not head:
        message = f"{source.location} has no rows, or no images. {' '.join(table.warnings)}"
        raise DataError(message.strip())
    job, not_found = try_rows(job, head)
    columns = list(filter(None, table.columns))
    return Prepared(job, columns, head, _warnings(recipe, job.recipe, columns), not_found)


def _check_output(output: Output, source: Source) -> None:
    allowed_rejections(output.max_rejected, 0)
    storage.writable(output.folder)
    if storage.exists(output.folder):
        raise UsageError(f"{output.folder} is a file. The output is a folder.")
    target = storage.real(output.folder)
    if storage.real(source.location) in (target, *(f"{target}/{name}" for name in LIST_FILES)):
        raise UsageError(_OVERLAP)


def _refuse_overlap(output: Output, source: Source, files: Sequence[str]) -> None:
    target = storage.real(output.folder)
    inside = target.startswith(f"{storage.real(source.location)}/")
    if inside or any(storage.real(path).startswith(f"{target}/") for path in files):
        raise UsageError(_OVERLAP)


def _for_measuring(recipe: Recipe, some_rows: bool) -> Recipe:
    some_rows = some_rows or bool(recipe.source.limit or recipe.splits.drop)
    roles = ("picture", "boxes", "label") if some_rows else ("picture", "boxes")
    kept = Features({key: f for key, f in recipe.features.items() if f.role in roles})
    if some_rows:
        return recipe.replace(features=kept)
    return Recipe(features=kept, source=recipe.source, splits=Splits(column=recipe.splits.column))


def _recipe_of_records(features: Features, given: Mapping[str, Any]) -> Recipe:
    fixed = _FIXED_IN_RECORDS if features.having(Geometric) else _FIXED_IN_ARRAYS
    if refused := next((name for name in fixed if given.get(name)), None):
        raise UsageError(f"TFRecords keep their own keys, so {flag(refused)} cannot go with them.")
    return Recipe(features=features)


def _vocabulary(job: Job, table: Table, folder: str) -> Vocabulary | None:
    labels = job.recipe.labels
    if labels.names is not None:
        given = label_files.listed(labels.names, labels.first)
    elif labels.file is not None:
        path, charset = storage.join(folder, labels.file), job.recipe.source.text_encoding
        given = label_files.read(path, labels.first, charset, job.source)
    else:
        return table.vocabulary
    if job.transcodes and table.vocabulary and given != table.vocabulary:
        raise UsageError("Records keep their label numbers, so --labels cannot change them.")
    return given


def _bind(job: Job, table: Table) -> Recipe:
    """The recipe with its columns chosen, and with no path of this machine left in it."""
    recipe, columns = job.recipe, Columns(job.source.location, table.columns, table.box_attributes)
    features, row_id, splits = recipe.features, recipe.source.id, recipe.splits
    if not job.transcodes:
        features = features.changed(Feature, lambda _, feature: feature.bind(columns))
        row_id = row_id or next(filter(columns.has, ID_COLUMNS), None)
    split = splits.column or next(filter(columns.has, SPLIT_COLUMNS), None)
    return recipe.replace(
        features=features,
        labels=recipe.labels.replace(file=None, names=None),
        source=recipe.source.replace(id=row_id and columns.require(row_id, "--id")),
        splits=splits.replace(
            column=columns.require(split, "--split-column")
            if split and not splits.shares
            else None,
            group=splits.group and columns.require(splits.group, "--group"),
        ),
    )


def _check(recipe: Recipe) -> None:
    features = recipe.features
    if any(f.needs_geometry for f in features.values()) and not features.having(Geometric):
        raise UsageError("Boxes and masks need an image feature beside them.")
    if recipe.splits.stratify and not features.having(Labelled):
        raise UsageError("--stratify needs labels, and there is no label column.")
    if len(recipe.splits.shares) > 1 and "split" not in naming.fields_in(recipe.shards.name):
        raise UsageError("There are several splits, so the shards' --name needs {split}.")
    for key, schema in features.with_classes(1).schemas.items() if recipe.shards.batch else ():
        if any(spec.count is None for spec in schema.values()):
            raise UsageError(f"{key} varies in length, so it cannot go into a batch.")
    check_record_size(recipe, 0)
    for export in exports_for(recipe):
        export.check(recipe, dict.fromkeys(recipe.splits.shares, True), Vocabulary())


def _warnings(written: Recipe, bound: Recipe, columns: list[str]) -> list[str]:
    warnings = []
    if written.features.in_role("label") and not bound.features.in_role("label"):
        warnings.append(
            f"There is no label column among {', '.join(columns)}, so the records are unlabelled. "
            "Name one with --label."
        )
    for key, feature in written.features.items():
        if feature.suffixes and feature.templates() and key not in bound.features:
            warnings.append(f"The first rows have no files for {key!r}, so no record has that key.")
    if bound.splits.shares and set(columns) & set(SPLIT_COLUMNS):
        warnings.append("The source's own splits were set aside, and all rows were split anew.")
    return warnings
