"""Refuses an output or a recipe that cannot work, before anything is written."""

import re
from collections.abc import Sequence

from shardwright import storage
from shardwright.dataset import columns as dataset_columns
from shardwright.dataset.exports import exports_for
from shardwright.errors import DataError, UsageError
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Labelled
from shardwright.features.splitter import Splitter
from shardwright.job.model import Output
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.output.claim import LIST_FILES
from shardwright.preparing.probe import check_record_size
from shardwright.recipe import naming
from shardwright.recipe.model import Recipe, allowed_rows
from shardwright.sources import reviews
from shardwright.sources.files import UNFINISHED
from shardwright.sources.table import Source
from shardwright.web import urls

_OVERLAP = "The output would be written over the source. Choose another folder."


def check_output(output: Output, source: Source) -> None:
    if output.allowed_warnings and not output.strict:
        raise UsageError("--allow-warning does nothing without --strict. Pass both, or neither.")
    allowed_rows(output.max_rejected, 0)
    allowed_rows(output.max_removed or "0", 0, "--max-removed")
    storage.writable(output.folder)
    if output.exclude:
        reviews.exclusions_in(output.exclude, source.text_encoding)
    if storage.exists(output.folder):
        raise UsageError(f"{output.folder} is a file. The output is a folder.")
    target = storage.real(output.folder)
    own = {target, *(f"{target}/{name}" for name in LIST_FILES)}
    if own.intersection(map(storage.real, (source.location, *source.others))):
        raise UsageError(_OVERLAP)


def refuse_overlap(output: Output, source: Source, files: Sequence[str]) -> None:
    target = storage.real(output.folder)
    inside = target.startswith(f"{storage.real(source.location)}/")
    if inside or any(storage.real(path).startswith(f"{target}/") for path in files):
        raise UsageError(_OVERLAP)


def check_recipe(recipe: Recipe) -> None:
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
    if sum(not one.as_found for one in features.having(Splitter).values()) > 1:
        raise UsageError(
            "A file can be split into frames or into tiles, but not both. Only --frames first "
            "can be combined with --tile."
        )
    if features.splitter:
        features.splitter.check_recipe(features)
    if features.having(Splitter) and recipe.source.finds_near_copies:
        raise UsageError(
            "--duplicates compares whole images, and these are split into several samples. "
            "Audit the source, and give its table to --exclude."
        )
    if features.pair and recipe.source.duplicates == "drop":
        raise UsageError(
            "--duplicates drop compares only the images, and would drop pairs whose targets "
            "differ. --duplicates together keeps similar images in one split."
        )
    if recipe.source.finds_near_copies and not features.in_role("picture"):
        raise UsageError("--duplicates compares images, and the recipe has none.")
    has_strata = features.having(Labelled) or features.outlined or recipe.splits.group
    if recipe.splits.stratify and not has_strata:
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


def require_whole(source: Source) -> None:
    """A folder that `extract` has written in part looks like a smaller dataset."""
    if source.is_folder and storage.exists(note := f"{source.location}/{UNFINISHED}"):
        raise DataError(
            f"{note} says that this folder is not complete. Run its `shardwright extract` again."
        )
