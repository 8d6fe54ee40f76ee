"""Kaggle's masks: a row for each object or class, with starts and lengths in one cell."""

import dataclasses
import re
from collections.abc import Iterator

from shardwright.errors import Reject, UsageError
from shardwright.features.mask import MaskFeature
from shardwright.manifest.columns import IMAGE_COLUMNS, LABEL_COLUMNS, columns_in, fill, label_name
from shardwright.manifest.rows import Annotation, Box, Outline, Row
from shardwright.recipe.model import Recipe
from shardwright.sources import grouping
from shardwright.sources.table import Table

SURE_COLUMNS = ("encodedpixels", "encoded_pixels", "rle", "rle_mask", "mask_rle")
COLUMNS = (*SURE_COLUMNS, "encoding", "annotation", "segmentation", "mask")
_CLASS_COLUMNS = (*LABEL_COLUMNS, "classid", "class_id", "category_id", "cell_type", "organ")
_RUNS = re.compile(r"\d+ \d+( \d+ \d+)*")


def refuse_without_order(source: str, table: Table, given: str | None) -> None:
    for column in [given] if given else filter(table.columns.__contains__, COLUMNS):
        if any(_RUNS.fullmatch(fill(column, row.cells)) for row in table.peek()):
            raise UsageError(
                f"{source}: {column!r} holds run lengths, which do not say their direction. "
                "--rle columns counts down the columns, as most of Kaggle does, and --rle rows "
                "along the rows. Look at a preview afterwards."
            )


def group(source: str, table: Table, image: str | None, recipe: Recipe, mask: MaskFeature) -> Table:
    columns, order = table.offered(source), mask.rle
    assert order
    image = columns.choose(image, IMAGE_COLUMNS, "image", "--image")
    runs = columns.choose(mask.source, COLUMNS, "run-length", "--mask")
    label = columns.require(mask.label, "--label") if mask.label else None
    label = label or columns.usual(_CLASS_COLUMNS, "label", "--label")

    def add(row: Row, annotation: Annotation) -> Annotation:
        text, place = fill(runs, row.cells), f"row {row.place}"
        if text.lower() not in ("", "-1", "nan", "[]"):
            if not (name := label_name(fill(label, row.cells)) if label else "foreground"):
                raise Reject("missing_label", f"{place} has a mask but no class. Give it one.")
            outline = Outline(order, text.encode(errors="replace"))
            annotation.boxes.append(Box((0, 0, 0, 0), name, place, {}, (outline,)))
        return annotation

    def rows() -> Iterator[Row]:
        split = grouping.split_column(columns, recipe.splits.column)
        yield from grouping.by_image(table, image, split, add)

    used = {*columns_in(runs), *(columns_in(label) if label else ())}
    spare = [name for name in table.spare if name not in used]
    return dataclasses.replace(table, box_attributes=(), rows=rows(), spare=spare)
