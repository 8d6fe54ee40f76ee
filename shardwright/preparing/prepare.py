"""Turns a call into a job, and checks all that can be checked before anything is written."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.containers import DEFAULT_FORMAT
from shardwright.dataset import columns as dataset_columns
from shardwright.dataset import metadata
from shardwright.dataset.exports import exports_for
from shardwright.errors import DataError, Filtered, Reject, UsageError
from shardwright.features.base import Feature
from shardwright.features.boxes import BoxesFeature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Labelled, Tiled
from shardwright.features.tiles import TileFeature
from shardwright.job.model import Job, Output
from shardwright.job.resources import Resources
from shardwright.manifest.columns import ID_COLUMNS, MASK_COLUMNS, SPLIT_COLUMNS
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import CellSurvey
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.output.claim import LIST_FILES
from shardwright.planning.labels import draws_classes, given_colours, given_vocabulary
from shardwright.preparing import source_warnings, user_code
from shardwright.preparing.probe import check_record_size, try_rows
from shardwright.recipe import loading, naming, options
from shardwright.recipe.model import Recipe, Splits, allowed_rejections
from shardwright.recipe.option_table import flag
from shardwright.runtime import parallel
from shardwright.sources import LAYOUTS, exclusions, label_files, objects
from shardwright.sources.reading import read_table
from shardwright.sources.recognition import recognise, suitable_recipe
from shardwright.sources.rows import read_rows, require_outlines
from shardwright.sources.table import Source, Table
from shardwright.update import versions
from shardwright.web import urls
from shardwright.workspace.folder import Workspace

_ROWS_SEARCHED = 200
_IMPLIED = {"rle": "segmentation", "box_format": "detection"}
_OVERLAP = "The output would be written over the source. Choose another folder."
_FIXED_IN_RECORDS = (
    "recipe", "image", "label", "keep", "label_encoding", "multi_label", "stats", "mask",
    "colour_map", "no_label", "rle", "sha256", "tile", "window",
)  # fmt: skip
_ARRANGING = ("seed", "shards", "records_per_shard", "batch", "split", "folds", "limit")
_FIXED_IN_ARRAYS = (*_FIXED_IN_RECORDS, "encoding")


@dataclasses.dataclass(frozen=True)
class Prepared:
    job: Job
    columns: list[str]
    head: list[Row]
    warnings: list[Notice]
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
    auditing: bool = False,
) -> Prepared:
    """Returns a checked job. With `measuring` it is for `stats`, and keeps only the pictures.

    With `one_split` too, it also keeps all that decides a row's split. With `auditing`, it runs
    no code and cuts no tiles.
    """
    storage.require_known(source.location)
    if source.image_root and not storage.is_url(os.fspath(source.image_root)):
        storage.require_known(os.fspath(source.image_root))
    if output:
        _check_output(output, source)
        state = Workspace(output).state()
        output = dataclasses.replace(output, follows=state.run if state else "")
    recipe, folder = _base_recipe(source, recipe_name, given)
    layout = recognise(source, recipe)
    sizes: dict[str, list[int]] = {}
    if own_features := LAYOUTS[layout].features:
        recipe = _recipe_of_records(own_features(source), {"recipe": recipe_name, **given})
        recipe, sizes = _as_it_was(source, recipe, given)
    recipe, code = user_code.with_code(recipe, given, folder, runs=not auditing)
    has_boxes = recipe.features.having(BoxesFeature) or objects.are_wanted(recipe)
    if recipe.source.box_format and (layout != "manifest" or not has_boxes):
        raise UsageError("--box-format is for a table of boxes, with --recipe detection.")
    if not measuring:
        features = recipe.features.changed(Feature, lambda key, f: f.resolve(key, folder))
        recipe = recipe.replace(features=features)
    table = read_table(layout, source, recipe)
    has_objects = table.box_attributes is not None and not {*MASK_COLUMNS} & {*table.spare}
    if has_objects and draws_classes(recipe) and not recipe.labels.first:
        recipe = recipe.replace(labels=recipe.labels.replace(first=1))  # 0 is the background.
        del table
        table = read_table(layout, source, recipe)
    if output and table.files:
        _refuse_overlap(output, source, table.files)
    recipe = _for_measuring(recipe, one_split or bool(given.get("labels"))) if measuring else recipe
    root = storage.absolute(source.image_root) if source.image_root else table.root
    job = Job(
        source=source,
        layout=layout,
        root=root,
        recipe=recipe,
        output=output,
        shard_sizes=sizes,
        code=code,
        all_cells=bool(code and code.takes_cells),
        resources=Resources(workers=workers),
    )
    cells = [Row(row.place, dict(row.cells)) for row in table.peek()] if table.spare else []
    job, warnings = _fitted(job, table)
    vocabulary, bound = given_vocabulary(job, table, folder), _bind(job, table, folder)
    if output and (base := versions.load_base(output)):
        bound, kept = versions.with_decisions(bound, base)
        bound, warnings = (
            _bind(dataclasses.replace(job, recipe=bound), table, folder),
            warnings + kept,
        )
    elif output and output.base:
        message = "The output holds no dataset yet, so --base had nothing to keep."
        warnings.append(Notice("base_is_empty", message))
    job = dataclasses.replace(job, vocabulary=vocabulary, recipe=bound)
    _check(job.recipe)
    rows = read_rows(table.rows, table.columns, job.recipe, all_cells=job.all_cells)
    rows = require_outlines(rows) if job.recipe.features.outlined else rows
    wanted = (row for row in rows if not isinstance(row.problem, Filtered))
    head = list(itertools.islice(wanted, _ROWS_SEARCHED))
    if not head:
        messages = [f"{source.location} has no rows, or no images."]
        raise DataError(" ".join(messages + [warning.message for warning in table.warnings]))
    job = dataclasses.replace(job, source_versions=_versions(job, table, head))
    job, not_found = try_rows(job, head)
    columns = list(filter(None, table.columns))
    warnings += source_warnings.warnings(recipe, job, table, cells)
    job = versions.with_previous(job)
    if job.recipe.features.splitter and job.previous and job.previous[0].run is None:
        message = (
            f"{job.previous[0].folder} has no ledger, so its images are known only by id. A "
            "renamed one counts as new, and all others as changed."
        )
        warnings.append(Notice("no_ledger", message))
    job = job.with_resources(plain_files=_are_plain_files(job, head))
    return Prepared(job, columns, head, warnings, not_found)


def _are_plain_files(job: Job, head: list[Row]) -> bool:
    """True if what the job reads lies on this disk and in no archive, as far as `head` shows."""
    paths = [f"{folder}/file" for folder in (job.root, *(one.folder for one in job.previous))]
    paths += (row.record.path for row in head if row.record)
    for row in head:
        with contextlib.suppress(Reject):
            paths += () if row.problem else job.paths(row).values()
    return "://" not in job.source.location and all(map(storage.is_plain_file, paths))


def _versions(job: Job, table: Table, head: list[Row]) -> dict[str, str]:
    """Returns the version of each table, and of each archive that the first rows lie in."""
    places = [f"{job.source.location}/", f"{job.root}/"]
    with contextlib.suppress(Reject):
        places += job.paths(head[0]).values()
    archives = {storage.file_of(path) for path in places if storage.is_known(path)} - {*places}
    files = sorted({*archives, *map(storage.file_of, [*table.tables, *table.files])})
    return dict(zip(files, parallel.fetch(storage.version, files), strict=True))


def _base_recipe(
    source: Source, name: str | os.PathLike[str] | None, given: Mapping[str, Any]
) -> tuple[Recipe, str]:
    def load(name: str) -> tuple[Recipe, str]:
        recipe, folder = loading.load(name)
        return options.apply(recipe, {"layout": layout}) if layout else recipe, folder

    layout = given.get("layout")
    implied = next((recipe for option, recipe in _IMPLIED.items() if given.get(option)), "default")
    implied = "default" if given.get("crop") and implied == "detection" else implied
    recipe, folder = load(os.fspath(name or implied))
    better = suitable_recipe(source, recipe, was_named=bool(name))
    if better == "detection" and given.get("crop"):  # Its table's boxes are the crops.
        better = None
    return load(better) if better else (recipe, folder)


def _fitted(job: Job, table: Table) -> tuple[Job, list[Notice]]:
    if job.transcodes:
        return job, []

    def read() -> Iterator[Row]:
        return read_table(job.layout, job.source, job.recipe).rows

    columns, features = table.offered(job.source.location), Features()
    survey = CellSurvey(
        columns, table.peek() if table.spare else [], read, table.titles, table.class_columns
    )
    for key, feature in job.recipe.features.items():
        for name, new in feature.fit(key, survey).items():
            if name == key or name not in job.recipe.features:
                features[name] = new
    if survey.classes:
        table.vocabulary = label_files.listed(list(survey.classes), job.recipe.labels.first)
    return dataclasses.replace(job, recipe=job.recipe.replace(features=features)), survey.warnings


def _check_output(output: Output, source: Source) -> None:
    allowed_rejections(output.max_rejected, 0)
    storage.writable(output.folder)
    if output.exclude:
        exclusions.read(output.exclude)
    if storage.exists(output.folder):
        raise UsageError(f"{output.folder} is a file. The output is a folder.")
    target = storage.real(output.folder)
    own = {target, *(f"{target}/{name}" for name in LIST_FILES)}
    if own.intersection(map(storage.real, (source.location, *source.others))):
        raise UsageError(_OVERLAP)


def _refuse_overlap(output: Output, source: Source, files: Sequence[str]) -> None:
    target = storage.real(output.folder)
    inside = target.startswith(f"{storage.real(source.location)}/")
    if inside or any(storage.real(path).startswith(f"{target}/") for path in files):
        raise UsageError(_OVERLAP)


def _for_measuring(recipe: Recipe, some_rows: bool) -> Recipe:
    some_rows = some_rows or bool(recipe.source.limit or recipe.splits.drop)
    roles = ("picture", "boxes", "label") if some_rows else ("picture", "boxes")
    kept = Features(
        {key: f for key, f in recipe.features.items() if f.role in roles or getattr(f, "rle", None)}
    )
    if some_rows:
        return recipe.replace(features=kept)
    return Recipe(features=kept, source=recipe.source, splits=Splits(column=recipe.splits.column))


def _recipe_of_records(features: Features, given: Mapping[str, Any]) -> Recipe:
    fixed = _FIXED_IN_RECORDS if features.having(ImageFeature) else _FIXED_IN_ARRAYS
    if refused := next((name for name in fixed if given.get(name)), None):
        raise UsageError(f"TFRecords keep their own keys, so {flag(refused)} cannot go with them.")
    return Recipe(features=features)


def _as_it_was(
    source: Source, recipe: Recipe, given: Mapping[str, Any]
) -> tuple[Recipe, dict[str, list[int]]]:
    """A dataset that only changes its format keeps its order and its shards."""
    if source.others or not metadata.is_dataset(source.location):
        return recipe, {}
    old = metadata.load(source.location)
    is_same = old.recipe.shards.format == options.format_name(given.get("format") or DEFAULT_FORMAT)
    if is_same or any(given.get(name) is not None for name in _ARRANGING):
        return recipe, {}
    sizes = {
        name: [shard.records for shard in split.shards if shard.records]
        for name, split in old.splits.items()
    }
    kept = recipe.replace(
        shards=recipe.shards.replace(shuffle=False),
        labels=recipe.labels.replace(pbtxt=old.recipe.labels.pbtxt),
    )
    return kept, sizes


def _bind(job: Job, table: Table, folder: str) -> Recipe:
    """Returns the recipe with its columns chosen, and with no path of this machine left in it."""
    recipe = job.recipe
    if given := given_colours(job, folder):
        table.colours, table.colours_from = given, ""
    columns = table.offered(job.source.location)
    features, row_id, splits = recipe.features, recipe.source.id, recipe.splits
    if not job.transcodes:
        features = features.changed(Feature, lambda _, feature: feature.bind(columns))
        row_id = row_id or next(filter(columns.has, ID_COLUMNS), None)
    split = splits.column or next(filter(columns.has, SPLIT_COLUMNS), None)
    return recipe.replace(
        features=features,
        labels=recipe.labels.replace(file=None, names=None),
        source=recipe.source.replace(
            id=row_id and columns.require(row_id, "--id"),
            sha256=recipe.source.sha256 and columns.require(recipe.source.sha256, "--sha256"),
        ),
        splits=splits.replace(
            column=columns.require(split, "--split-column")
            if split and not splits.shares
            else None,
            group=splits.group and columns.require(splits.group, "--group"),
        ),
    )


def _check(recipe: Recipe) -> None:
    features = recipe.features
    constants = (re.sub(r"\{[^{}]*\}", "", template) for template in features.path_templates)
    if any(urls.shown(text) != text for text in constants):
        raise UsageError(
            "The recipe is stored with the dataset, so its templates cannot hold a password or a "
            "signature. Put that into --image-root, or into the cells."
        )
    if any(f.needs_geometry for f in features.values()) and not features.having(ImageFeature):
        raise UsageError("Boxes and masks need an image feature beside them.")
    if recipe.source.max_per_label and not (features.having(Labelled) or features.outlined):
        raise UsageError("--max-per-label needs labels, and there is no label column of classes.")
    if features.tiles and not all(
        key in features.having(Tiled) for key in features.in_role("picture") or [""]
    ):
        raise UsageError("--tile cuts images and arrays, and the recipe has none.")
    if features.having(TileFeature) and recipe.source.duplicates != "keep":
        raise UsageError(
            "--duplicates compares whole images. Audit them, and give --exclude with --tile."
        )
    if recipe.source.duplicates != "keep" and not features.in_role("picture"):
        raise UsageError("--duplicates compares images, and the recipe has none.")
    if recipe.splits.stratify and not (features.having(Labelled) or features.outlined):
        raise UsageError("--stratify needs labels, and there is no label column of classes.")
    if len(recipe.splits.shares) > 1 and "split" not in naming.fields_in(recipe.shards.name):
        raise UsageError("There are several splits, so the shards' --name needs {split}.")
    for key, schema in features.with_classes(1).schemas.items() if recipe.shards.batch else ():
        if any(spec.count is None for spec in schema.values()):
            raise UsageError(f"{key} varies in length, so it cannot go into a batch.")
    check_record_size(recipe, 0)
    dataset_columns.check(recipe)
    for export in exports_for(recipe):
        export.check(recipe, dict.fromkeys(recipe.splits.shares, True), Vocabulary())
