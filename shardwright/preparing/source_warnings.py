"""Warns of what the launcher inferred about a source, and of what it found and will not use."""

import re
import shlex
from collections.abc import Iterator

from shardwright.errors import UsageError, some
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.protocols import Labelled
from shardwright.job.model import Job
from shardwright.manifest import survey
from shardwright.manifest.columns import MASK_COLUMNS, SPLIT_COLUMNS, columns_in
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.planning.labels import NUMBER
from shardwright.recipe.model import Recipe
from shardwright.sources.records import merging
from shardwright.sources.table import Table
from shardwright.sources.tables import box_columns, run_table
from shardwright.sources.tables.special_columns import SURE_CAPTIONS

_OF_LABELS = re.compile(
    r"(^|_)(label|class|classes|category|categories|target)s?(_|\d*$)"
    r"|^(classid|breed|species|diagnosis|disease|emotion|grade|level)$"
)


def warnings(written: Recipe, job: Job, table: Table, head: list[Row]) -> Iterator[Notice]:
    """`written` is the recipe before it chose its columns. `head` has all its cells."""
    bound, features, columns = job.recipe, job.recipe.features, list(filter(None, table.columns))
    spare = [] if job.all_cells else _spare(bound, table)
    has_captions = features.having(CaptionFeature)
    if written.features.in_role("label") and not (features.in_role("label") or has_captions):
        flags = [table.titles.get(name, name) for name in survey.flag_columns(spare, head)]
        remedy = "Name one with --label, or pass --no-label."
        if flags and len(listed := ",".join(flags)) < 200:
            remedy = f"--label {shlex.quote(listed)} takes each of those for a class."
        message = (
            f"None of the columns ({some(columns, 20)}) has a usual name for labels, so the "
            f"records are unlabelled. {remedy}"
        )
        if job.layout == "folders":
            message = f"{job.source.location} has no class folders, so the records are unlabelled."
        yield Notice("no_label_column", message)
    for key, feature in written.features.items():
        if feature.suffixes and feature.templates() and key not in features:
            yield Notice(
                "feature_without_files",
                f"The first rows have no files for {key!r}, so no record has that key.",
            )
    if bound.splits.shares and set(columns) & set(SPLIT_COLUMNS):
        yield Notice(
            "splits_set_aside",
            "The source's own splits were replaced by new ones. Only test rows without a label, "
            "if there are any, keep their split.",
        )
    if bound.splits.shares and job.transcodes and not bound.splits.group:
        made = (part.metadata.recipe for part in merging.parts_of(job.source) if part.metadata)
        if group := next(filter(None, (recipe.splits.group for recipe in made)), None):
            yield Notice(
                "groups_set_aside",
                f"The source was split with the group {group!r}, and the new splits divide those "
                "groups. To keep them together, pass --group with a key that the records hold.",
            )
    if (template := table.inferred.get("image")) not in (
        None,
        "url",
        *table.embedded,
    ) and not features.pair:
        yield Notice(
            "image_column_inferred",
            f"No column has a usual name for images, so they are taken from {template!r}. To "
            "choose otherwise, pass --image.",
        )
    is_given = any(one.source for one in written.features.having(CaptionFeature).values())
    if (column := table.inferred.get("caption")) not in (None, *SURE_CAPTIONS) and not is_given:
        yield Notice(
            "caption_column_inferred",
            f"The column {column!r} was stored as the caption. To use another column, pass "
            "--caption.",
        )
    given = (getattr(feature, "colours", None) for feature in written.features.values())
    if table.colours_from and not any(given):
        yield Notice(
            "colours_inferred",
            f"No file lists the masks' colours, so they were read as {table.colours_from}.",
        )
    labelled = [key for key in features.having(Labelled) if features[key].role == "label"]
    if len({tuple(features[key].templates()) for key in labelled}) > 1:
        yield Notice(
            "shared_vocabulary",
            f'{some(labelled)} share one vocabulary. A feature of type "category" has its own.',
        )
    if table.unused_names and not job.vocabulary:
        yield (
            Notice(
                "label_map_unused",
                "A label map was not used. To use its names, pass --labels "
                f"{shlex.quote(table.unused_names)}.",
            )
        )
    if not (features.having(BoxesFeature) or features.outlined):
        if table.box_attributes is not None or box_columns.has_boxes(spare):
            yield Notice(
                "boxes_unused",
                "The source holds boxes, which were not used. --recipe detection keeps them.",
            )
        elif {*run_table.SURE_COLUMNS} & {*spare}:
            yield Notice(
                "run_lengths_unused",
                "The source holds run lengths, which were not used. To store them as masks, pass "
                "--rle.",
            )
        elif {*MASK_COLUMNS} & {*spare} and not features.in_role("mask"):
            yield Notice(
                "masks_unused",
                "The source holds masks, which were not used. --recipe segmentation keeps them.",
            )
    if job.code and features.is_annotated:
        yield Notice(
            "transform_with_annotations",
            f"Boxes and masks stay where they are, so {job.code.name} must not move the picture.",
        )
    if spare:
        yield Notice(
            "columns_unused",
            f"These columns were not used: {some(spare, 10)}. --keep stores a column.",
        )


def refuse_unchosen_label(job: Job, table: Table) -> None:
    """Stops where records would be unlabelled although some column plainly holds labels."""
    if job.recipe.features.in_role("label") or job.transcodes or job.all_cells:
        return
    spare = _spare(job.recipe, table)
    if found := [n for n in spare if n in table.label_columns or _OF_LABELS.search(n)]:
        options = [f"--label {shlex.quote(name)}" for name in found[:4]]
        options += [f"--label {shlex.quote(','.join(found))}"] if 1 < len(found) < 5 else []
        raise UsageError(
            f"{job.source.location} has no column named label, but {some(map(repr, found))} may "
            f"hold labels. Choose {' or '.join(options)}, or pass --no-label."
        )


def refuse_quantities(job: Job, head: list[Row]) -> None:
    """Stops where a table's decimals would be numbered as the names of classes."""
    names = {name for row in head for name in row.labels}
    is_open = (
        job.layout == "manifest" and job.recipe.features.in_role("label") and not job.vocabulary
    )
    if (
        is_open
        and all(map(NUMBER.fullmatch, names))
        and (odd := [n for n in names if re.search(r"\d[.,]\d", n)])
    ):
        raise UsageError(
            f"The labels of {job.source.location} are decimals, such as {min(odd)}. "
            "--label-encoding float stores them as quantities, and --label-encoding index takes "
            "each for the name of a class."
        )


def _spare(bound: Recipe, table: Table) -> list[str]:
    templates = filter(
        None, (bound.source.id, bound.source.sha256, bound.splits.column, bound.splits.group)
    )
    used = {
        *bound.features.columns,
        *(name for template in templates for name in columns_in(template)),
    }
    used |= set(SPLIT_COLUMNS) if bound.splits.shares else set()
    return [name for name in table.spare if name not in used]
