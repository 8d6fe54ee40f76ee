"""Turns a call into a job, and checks all that can be checked before anything is written."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from shardwright import storage
from shardwright.dataset import licences, metadata
from shardwright.dataset.metadata import Metadata
from shardwright.errors import DataError, Filtered, Reject, UsageError
from shardwright.features.base import Feature
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.collection import Features
from shardwright.features.frames import FrameFeature
from shardwright.features.pair import PairFeature
from shardwright.job.model import Job, Output
from shardwright.job.resources import Resources
from shardwright.manifest.columns import ID_COLUMNS, MASK_COLUMNS, SPLIT_COLUMNS, column_name
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import CellSurvey
from shardwright.notices import Notice
from shardwright.planning.labels import draws_classes, given_colours, given_vocabulary
from shardwright.preparing import (
    append,
    box_check,
    checks,
    mask_levels,
    pairs,
    records,
    source_warnings,
    user_code,
)
from shardwright.preparing.probe import try_rows
from shardwright.recipe import loading, options
from shardwright.recipe.model import Recipe, Splits
from shardwright.runtime import parallel
from shardwright.sources import LAYOUTS, label_files, licence_files, objects, reviews
from shardwright.sources.reading import read_table
from shardwright.sources.recognition import recognise, suitable_recipe
from shardwright.sources.rows import read_rows, require_outlines
from shardwright.sources.table import Source, Table
from shardwright.storage.text import UTF8
from shardwright.update import match, versions
from shardwright.workspace.folder import Workspace

_ROWS_SEARCHED = 200
_USUAL_ROW_BYTES = 50
_OF_THE_SOURCE = ("layout", "text_encoding", "columns", "annotations", "caption", "target")
"""These can decide the layout, so they are applied before it is recognised."""
_OF_PLAIN_TABLES = ("label_encoding", "multi_label")
"""With one of these, a table's rows are records, whatever other columns it has."""
_IMPLIED = {
    "rle": "segmentation", "mask": "segmentation", "mask_threshold": "segmentation",
    "box_format": "detection", "target": "pairs",
}  # fmt: skip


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
    source = source.read_as(text_encoding_of(recipe_name, given))
    storage.require_known(source.location)
    checks.require_whole(source)
    if source.image_root and not storage.is_url(os.fspath(source.image_root)):
        storage.require_known(os.fspath(source.image_root))
    if output:
        output = append.as_its_own_base(output, given) if output.append else output
        checks.check_output(output, source)
        state = Workspace(output).state()
        output = dataclasses.replace(output, follows=state.run if state else "")
    base = versions.load_base(output) if output else None
    appended_to = base if output and output.append else None
    if appended_to and (own := append.recipe_of(appended_to, recipe_name, given)):
        recipe, folder = options.apply(own, {key: given.get(key) for key in _OF_THE_SOURCE}), ""
    else:
        recipe, folder = _base_recipe(source, recipe_name, given)
    layout = recognise(source, recipe)
    if layout == "masks" and column_name(given.get("mask") or "") == MASK_COLUMNS[0]:
        given = {**given, "mask": "mask/"}  # Alone, it is the column that every such folder has.
    sizes: dict[str, list[int]] = {}
    if own_features := LAYOUTS[layout].features:
        stored = records.recipe_for(source, own_features(source), {"recipe": recipe_name, **given})
        if appended_to:
            recipe = recipe.replace(features=stored.features, source=stored.source)
        else:
            recipe, sizes = records.keep_shard_layout(source, stored, given)
    recipe, code = user_code.with_code(recipe, given, folder, runs=not auditing)
    if not measuring:
        features = recipe.features.changed(
            Feature, lambda key, f: f.resolve(key, folder, source.text_encoding)
        )
        recipe = recipe.replace(features=features)
    table = read_table(layout, source, recipe)
    has_objects = table.box_attributes is not None and not {*MASK_COLUMNS} & {*table.spare}
    if has_objects and draws_classes(recipe) and not recipe.labels.first:
        recipe = recipe.replace(labels=recipe.labels.replace(first=1))  # 0 is the background.
        del table
        table = read_table(layout, source, recipe)
    has_boxes = recipe.features.having(BoxesFeature) or objects.are_wanted(recipe)
    if recipe.source.box_format and not (has_boxes and table.box_format):
        raise UsageError("--box-format is for boxes of four numbers, with --recipe detection.")
    if output and table.files:
        checks.refuse_overlap(output, source, table.files)
    if appended_to and not own_features:
        recipe = append.without_absent_columns(recipe, appended_to, table.offered(source.location))
    if appended_to:
        recipe = append.with_inherited_renames(recipe, appended_to)
        recipe = append.with_named_splits(recipe, source, table, given)
    is_target_given = bool(given.get("target") or appended_to) or any(
        one.half for one in recipe.features.having(PairFeature).values()
    )
    if not own_features:
        recipe = pairs.with_columns(recipe, table.offered(source.location))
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
    has_given_labels = recipe.labels.file is not None or recipe.labels.names is not None
    vocabulary = given_vocabulary(job, table, folder)
    job = dataclasses.replace(job, vocabulary=vocabulary, has_given_labels=has_given_labels)
    bound, inherited = _inherit(job, base, table, folder)
    job, warnings = dataclasses.replace(job, recipe=bound), warnings + inherited
    checks.check_recipe(job.recipe)
    labels = (recipe.features[key] for key in recipe.features.in_role("label"))
    if output and any(not label.templates() for label in labels):
        source_warnings.refuse_unchosen_label(job, table)
    rows = read_rows(table.rows, table.columns, job.recipe, all_cells=job.all_cells)
    rows = require_outlines(rows) if job.recipe.features.outlined else rows
    wanted = (row for row in rows if not isinstance(row.problem, Filtered))
    head = list(itertools.islice(wanted, _ROWS_SEARCHED))
    if not head:
        messages = [f"{source.location} has no rows, or no images."]
        raise DataError(" ".join(messages + [warning.message for warning in table.warnings]))
    job = dataclasses.replace(job, source_versions=_versions(job, table, head))
    if output and not (recipe_name or appended_to or given.get("label_encoding")):
        source_warnings.refuse_quantities(job, head)
    job, inferred = mask_levels.with_threshold(job, head)
    job, of_pairs = pairs.fitted(job, head, is_target_given=is_target_given)
    box_check.require_right_form(job, head, table.box_format)
    job, not_found = try_rows(job, head)
    warnings += inferred + of_pairs
    if appended_to:
        job, filled = append.fit(job, appended_to)
        warnings += filled
    columns = list(filter(None, table.columns))
    warnings += source_warnings.warnings(recipe, job, table, cells)
    job = _with_review(versions.with_previous(job))
    job = _with_licences(job, appended_to) if output else job
    job = job.with_resources(
        plain_files=_are_plain_files(job, head), source_rows=_rough_row_count(job, table)
    )
    return Prepared(job, columns, head, warnings + versions.warnings(job), not_found)


def _with_licences(job: Job, appended_to: Metadata | None) -> Job:
    """The rows that an appended dataset keeps also keep their licences."""
    kept = filter(licences.is_licence, appended_to.files if appended_to else ())
    paths = [*map(Workspace.of(job).path, kept), *licence_files.paths_in(job.source)]
    return dataclasses.replace(
        job,
        licence_files=tuple(filter(storage.exists, paths)),
        stated_terms=tuple(licence_files.stated_in(job.source) if job.transcodes else ()),
    )


def _with_review(job: Job) -> Job:
    """An output's own reviews come before those of its base."""
    if not job.output:
        return job
    path, encoding = job.output.review, job.recipe.source.text_encoding
    lines = reviews.review_in(path, encoding) if path else []
    state, followed, remembered = Workspace(job.output).state(), job.followed, []
    if state and reviews.FILE_NAME in state.side_files and metadata.is_dataset(job.output.folder):
        remembered = reviews.remembered_in(job.output.folder)
    elif followed and reviews.FILE_NAME in followed.metadata.files:
        remembered = reviews.remembered_in(followed.folder)
    if not (path or remembered):
        return job
    return dataclasses.replace(job, review=reviews.Review.of(lines, remembered))


def text_encoding_of(recipe_name: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> str:
    if given.get("text_encoding"):
        return options.apply(
            loading.load("default")[0], {"text_encoding": given["text_encoding"]}
        ).source.text_encoding
    return loading.load(os.fspath(recipe_name))[0].source.text_encoding if recipe_name else UTF8


def _inherit(
    job: Job, base: Metadata | None, table: Table, folder: str
) -> tuple[Recipe, list[Notice]]:
    """Returns the bound recipe, with what it takes over from the previous version."""
    recipe, output = _bind(job, table, folder), job.output
    if base:
        recipe, warnings = versions.inherit_shares(recipe, base)
        recipe = _bind(dataclasses.replace(job, recipe=recipe), table, folder)
        return versions.inherit_categories(recipe, base), warnings
    if output and output.base:
        effect = "--append has begun a new one" if output.append else "--base had nothing to keep"
        message = f"The output holds no dataset yet, so {effect}."
        return recipe, [Notice("base_is_empty", message)]
    previous = versions.load_own(output) if output and not output.fresh else None
    return versions.inherit_categories(recipe, previous) if previous else recipe, []


def _rough_row_count(job: Job, table: Table) -> int:
    """Guesses from the tables' sizes, and from what a previous version has read, as a trial has."""
    if not match.is_needed(job):
        return 0
    previous = job.followed.metadata if job.followed else None
    tables = [] if table.embedded else table.tables
    size = sum(parallel.fetch(lambda path: storage.at(path).size(path), tables))
    return max(size // _USUAL_ROW_BYTES, previous.rows.read if previous else 0)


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
        return options.apply(recipe, of_the_source) if of_the_source else recipe, folder

    of_the_source = {key: given[key] for key in _OF_THE_SOURCE if given.get(key)}
    implied = next((recipe for option, recipe in _IMPLIED.items() if given.get(option)), "default")
    implied = "default" if given.get("crop") and implied == "detection" else implied
    recipe, folder = load(os.fspath(name or implied))
    if not (source.is_folder or name) and any(map(given.get, _OF_PLAIN_TABLES)):
        return recipe, folder
    better = suitable_recipe(source, recipe, was_named=bool(name))
    if better == "detection" and given.get("crop"):  # Its table's boxes are the crops.
        better = None
    if better == "pairs" and given.get("image") and not source.is_folder:  # One column is meant.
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
    if features.having(CaptionFeature):
        features = Features(features | {k: f for k, f in table.kept.items() if k not in features})
    if survey.classes:
        table.vocabulary = label_files.listed(list(survey.classes), job.recipe.labels.first)
    return dataclasses.replace(job, recipe=job.recipe.replace(features=features)), survey.warnings


def _for_measuring(recipe: Recipe, some_rows: bool) -> Recipe:
    some_rows = some_rows or bool(recipe.source.limit or recipe.splits.drop)
    roles = ("picture", "boxes", "label") if some_rows else ("picture", "boxes")
    kept = recipe.features.changed(
        Feature,
        lambda _, f: (
            f if f.role in roles or getattr(f, "rle", None) or isinstance(f, FrameFeature) else None
        ),
    )
    if some_rows:
        return recipe.replace(features=kept)
    return Recipe(features=kept, source=recipe.source, splits=Splits(column=recipe.splits.column))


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
