"""Makes the recipe for `--append`, which is the dataset's own, fitted to another source."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from shardwright import storage
from shardwright.dataset.merged_features import empty_value_warnings, merged_features
from shardwright.dataset.metadata import Metadata
from shardwright.errors import UsageError, some
from shardwright.features.base import Feature
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.column import EMPTY_CELLS, ColumnFeature
from shardwright.features.column_list import ListFeature
from shardwright.features.image import ImageFeature
from shardwright.features.label import LabelFeature
from shardwright.features.mask import MaskFeature
from shardwright.features.splitter import Splitter
from shardwright.job.model import Job, Output
from shardwright.manifest import columns as usual
from shardwright.manifest.columns import Columns
from shardwright.notices import Notice
from shardwright.recipe import loading
from shardwright.recipe.model import Recipe, Splits, from_table
from shardwright.sources.records import merging
from shardwright.sources.table import Source, Table
from shardwright.storage.text import UTF8
from shardwright.workspace import locations

_USUAL_COLUMNS = {
    *usual.IMAGE_COLUMNS, *usual.LABEL_COLUMNS, *usual.MASK_COLUMNS, *usual.ID_COLUMNS,
    *usual.SPLIT_COLUMNS, "caption", "captions", "txt",
}  # fmt: skip
_OF_THE_SOURCE = {
    "from", "crop", "crop_format", "min_side", "max_aspect", "max_pixels", "source_dtype",
    "source_dtypes", "source_shape", "member", "frames", "half",
}  # fmt: skip


def as_its_own_base(output: Output, given: Mapping[str, Any]) -> Output:
    if output.base and not output.is_own_base:
        raise UsageError("--append adds to the output itself, so it cannot have another --base.")
    if given.get("limit"):
        raise UsageError("--limit would count the dataset's own rows too. Append with --range.")
    storage.require_known(output.folder)
    return dataclasses.replace(output, base=output.folder)


def recipe_of(dataset: Metadata, name: object, given: Mapping[str, Any]) -> Recipe | None:
    """Returns the dataset's recipe without what held only for its last source.

    Returns None if the user names a recipe that the dataset was not made with.
    """
    recipe = from_table(locations.restore_templates(dataset.recipe_table), Recipe)
    if name and not (
        name in loading.packaged()
        and loading.load(str(name))[0].features.keys() <= {*recipe.features}
    ):
        return None
    kept = given.get("keep") or ()
    items = ",".join([kept] if isinstance(kept, str) else kept).split(",")
    kept_anew = {item.partition(":")[0].strip() for item in items}
    features = recipe.features.changed(
        Feature, lambda key, feature: None if key in kept_anew else _unbound(feature)
    )
    if features.keys() >= {"image", "id"} and "caption" not in features.keys() | kept_anew:
        # It is left out again if the source has no captions.
        features = Features(features | {"caption": CaptionFeature()})
    source = recipe.source.replace(
        layout="auto",
        text_encoding=UTF8,
        annotations=None,
        columns=None,
        range=None,
        limit=None,
        id=_unusual(recipe.source.id),
    )
    splits = recipe.splits.replace(column=_unusual(recipe.splits.column))
    if given.get("split_column"):
        splits = Splits()
    return recipe.replace(features=features, source=source, splits=splits)


def _unusual(column: str | None) -> str | None:
    """A column with a usual name was found without a flag, and the next source's will be too."""
    return None if column in _USUAL_COLUMNS else column


def _unbound(feature: Feature) -> Feature:
    if isinstance(feature, ImageFeature):
        return feature.replace(source=_unusual(feature.source), found=None, as_found=False)
    if isinstance(feature, LabelFeature | MaskFeature | CaptionFeature):
        return feature.replace(source=_unusual(feature.source))
    if isinstance(feature, CategoryFeature):
        return feature.replace(labels=None)  # The dataset's are added when the source's are known.
    if isinstance(feature, BoxesFeature):
        return feature.replace(attributes=None)
    return feature.replace(as_found=False) if isinstance(feature, Splitter) else feature


def with_inherited_renames(recipe: Recipe, dataset: Metadata) -> Recipe:
    """Adds to the renames that the user gives those that the dataset has made."""
    given = recipe.labels.rename
    earlier = {old: given.get(new, new) for old, new in dataset.recipe.labels.rename.items()}
    rename = {old: new for old, new in earlier.items() if old not in given.values()} | given
    return recipe.replace(labels=recipe.labels.replace(rename=rename))


def with_named_splits(
    recipe: Recipe, source: Source, table: Table, given: Mapping[str, Any]
) -> Recipe:
    """Sets the dataset's shares aside for a source that names its own splits."""
    names_splits = not {*table.columns}.isdisjoint(usual.SPLIT_COLUMNS)
    if merging.dataset_folders(source):  # One that was never split has only `train`.
        names_splits = any({*part.splits} != {"train"} for part in merging.parts_of(source))
    # Folds have no `train` for a source's rows to go into, so they still divide them.
    if not (names_splits and recipe.splits.ratios) or given.get("split") or given.get("folds"):
        return recipe
    return recipe.replace(splits=Splits(rename=recipe.splits.rename, drop=recipe.splits.drop))


def without_absent_columns(recipe: Recipe, dataset: Metadata, columns: Columns) -> Recipe:
    """Forgets the columns that the dataset's last source had, and this one lacks."""

    def fitted(key: str, feature: Feature) -> Feature | None:
        before = dataset.recipe.features.get(key)
        is_inherited = before and before.templates() == feature.templates()
        if not is_inherited or all(map(columns.has, feature.templates())):
            return feature
        if feature.has_empty_value:
            return None
        is_found_by_name = isinstance(feature, ImageFeature | LabelFeature | MaskFeature)
        return feature.replace(source=None) if is_found_by_name else feature

    source, splits = recipe.source, recipe.splits
    if source.id and source.id == dataset.recipe.source.id and not columns.has(source.id):
        source = source.replace(id=None)
    column = splits.column
    if column and column == dataset.recipe.splits.column and not columns.has(column):
        splits = splits.replace(column=None)
    features = recipe.features.changed(Feature, fitted)
    return recipe.replace(features=features, source=source, splits=splits)


def fit(job: Job, dataset: Metadata) -> tuple[Job, list[Notice]]:
    """Returns the job with the keys that only the dataset has, or refuses what does not fit."""
    assert job.output
    folder, own, classes = job.output.folder, job.recipe.features, dataset.labels.classes
    warnings = [] if job.transcodes else _require_same_pixels(own, dataset, folder)
    parts = {job.source.location: own.with_classes(classes), folder: dataset.features}
    merged, features = merged_features(parts), Features()
    for key, feature in merged.items():
        if key not in own and isinstance(feature, ColumnFeature):
            is_list = isinstance(feature, ListFeature)
            feature = feature.replace(fill=None if is_list else EMPTY_CELLS[feature.dtype] or None)
        # What is true of the pictures of both does not say how the new ones are made.
        features[key] = own[key] if isinstance(feature, ImageFeature) else feature
    recipe = job.recipe.replace(features=features)
    job = dataclasses.replace(job, recipe=recipe, carried_features=dataset.features)
    if len(dataset.splits) > 1 and not (recipe.splits.shares or recipe.splits.column):
        message = (
            "The source names no splits, so new rows went into train. To divide them among "
            "splits, pass --split."
        )
        warnings.append(Notice("appended_to_train", message))
    return job, [*warnings, *empty_value_warnings(merged, parts)]


def _require_same_pixels(features: Features, dataset: Metadata, folder: str) -> list[Notice]:
    differences: list[str] = []
    for key in features.in_role("picture"):
        if not (before := dataset.recipe.features.get(key)):
            continue
        if not before.templates() and isinstance(image := features[key], ImageFeature):
            message = (
                f"{folder} was made from other datasets, and does not say how their pictures were "
                "resized. The new ones keep their size. To resize them, pass --resize."
            )
            return [] if image.resize else [Notice("appended_unresized", message)]
        was, now = (msgspec.to_builtins(one) for one in (before, features[key]))
        differences += (  # A pair's scales are no option, and merging says more about them.
            f"{key}.{name} is {was.get(name)!r} there and {now[name]!r} here"
            for name in now
            if name not in (*_OF_THE_SOURCE, "scales") and now[name] != was.get(name)
        )
    if differences:
        raise UsageError(
            f"{folder} was made with other settings: {some(differences)}. Leave out the option to "
            "use the dataset's own setting."
        )
    return []
