"""A source of boxes, read as a row for each of its objects."""

import dataclasses
from collections.abc import Iterator

import msgspec

from shardwright.errors import Filtered, UsageError
from shardwright.features.boxes import BoxesFeature
from shardwright.features.collection import Features
from shardwright.features.cropping import OBJECT
from shardwright.features.image import ImageFeature
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.sources.table import Table

NUMBER = "@number"


def are_wanted(recipe: Recipe) -> bool:
    return any(image.crop == [OBJECT] for image in recipe.features.having(ImageFeature).values())


def as_detection(recipe: Recipe) -> Recipe:
    """The recipe that the layouts are shown."""
    if not are_wanted(recipe):
        return recipe
    column, features = _label_column(recipe), recipe.features
    boxes = BoxesFeature(label=None if column == OBJECT else column, one_class=column is None)
    others = {key: feature for key, feature in features.items() if feature.role != "label"}
    return recipe.replace(features=Features({**others, OBJECT: boxes}))


def one_row_each(table: Table, recipe: Recipe, source: str) -> Table:
    if table.box_attributes is None:
        raise UsageError(f"{source} holds no boxes, so there is no object to cut out.")
    column = column_name(_label_column(recipe) or OBJECT)

    def rows() -> Iterator[Row]:
        for row in table.rows:
            if row.problem or not (annotation := row.annotation) or not annotation.boxes:
                row.problem = row.problem or Filtered("no_objects", "The image has no box.")
                yield row
                continue
            for number, box in enumerate(annotation.boxes, 1):
                cells = row.cells | {column: box.label, NUMBER: str(number)}
                own = annotation._replace(boxes=[box._replace(outlines=(), keypoints=())])
                one = msgspec.structs.replace(row, cells=cells, annotation=own)
                if box.corners[0] == box.corners[2] or box.corners[1] == box.corners[3]:
                    one.problem = Filtered("box_without_area", f"{box.place} has no area.")
                yield one

    columns = [*dict.fromkeys([*table.columns, column])]
    return dataclasses.replace(table, columns=columns, rows=rows(), box_attributes=None)


def _label_column(recipe: Recipe) -> str | None:
    labels = (recipe.features[key] for key in recipe.features.in_role("label"))
    return next((template for label in labels for template in label.templates()), None)
