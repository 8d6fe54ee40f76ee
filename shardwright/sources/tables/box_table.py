"""A table of boxes: a row for each, or a row for each image with its boxes in one cell."""

import dataclasses
import re
from collections.abc import Iterator

import msgspec

from shardwright.errors import Reject
from shardwright.features.boxes import BoxesFeature
from shardwright.manifest import cells
from shardwright.manifest.columns import (
    ID_COLUMNS,
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    columns_in,
    fill,
    label_name,
)
from shardwright.manifest.rows import ONE_CLASS, Annotation, Box, Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import grouping
from shardwright.sources.table import Table
from shardwright.sources.tables import box_columns

_MEASURES = ("score", "confidence", "conf", "area", "difficult", "truncated", "iscrowd")
# Fractions may overshoot a little. A table in pixels has some corner far beyond this.
LARGEST_FRACTION = 1.5


class _Objects(msgspec.Struct):
    """An image's objects, as Hugging Face's `metadata.jsonl` holds them."""

    bbox: list[tuple[float, float, float, float]]
    categories: list[str | int] = []
    category: list[str | int] = []
    label: list[str | int] = []


def group(
    source: str, table: Table, image: str | None, recipe: Recipe, boxes: BoxesFeature
) -> Table:
    columns = table.offered(source)
    image = columns.choose(image, IMAGE_COLUMNS, "image", "--image")
    own = box_columns.choose(source, table.columns, recipe.source.box_format)
    taken = {
        *box_columns.NAMES,
        *IMAGE_COLUMNS,
        *ID_COLUMNS,
        *SPLIT_COLUMNS,
        *columns_in(image),
        "",
    }
    spare = [name for name in table.columns if name not in taken and name not in _MEASURES]
    label, units, one_class = boxes.table_settings()
    if one_class or not (label or spare) or (own.names == ("objects",) and not label):
        label = None
    else:
        if not label and len(spare) == 1 and spare[0] not in LABEL_COLUMNS:
            label = spare[0]
            table.warnings.append(
                Notice(
                    "label_column_inferred",
                    f"The one column left, {label!r}, was taken for the boxes' label.",
                )
            )
        label = columns.choose(label, LABEL_COLUMNS, "label", "--label")
    if not (label or one_class or own.names == ("objects",)):
        table.warnings.append(
            Notice("one_class", f"There is no label column, so every box is an {ONE_CLASS!r}.")
        )
    for name in {"angle", "rotation", "theta"}.intersection(table.columns):
        table.warnings.append(
            Notice(
                "rotation_unused",
                f"Oriented boxes are not supported, so none was turned by its {name}.",
            )
        )
    split, reader = grouping.split_column(columns, recipe.splits.column), _Reader(own, label)
    used = {*own.names, *own.image_size, *(columns_in(label) if label else ())}

    def rows() -> Iterator[Row]:
        yield from _with_units(grouping.by_image(table, image, split, reader.add), units)

    spare = [name for name in table.spare if name not in used]
    return dataclasses.replace(table, box_attributes=(), rows=rows(), spare=spare)


@dataclasses.dataclass(frozen=True)
class _Reader:
    columns: box_columns.BoxColumns
    label: str | None

    def add(self, row: Row, annotation: Annotation) -> Annotation:
        place, texts = f"row {row.place}", [row.cells.get(name, "") for name in self.columns.names]
        if not any(texts):  # An image without objects.
            return annotation
        try:
            found = list(self._objects(row, texts))
            sides = (row.cells.get(name) or "0" for name in self.columns.image_size)
            size = tuple(round(cells.number(side, row.decimal_comma)) for side in sides)
        except (ValueError, OverflowError, msgspec.MsgspecError):
            detail = f"{place}: {', '.join(texts)} are not four numbers for each label."
            raise Reject("bad_box", detail) from None
        for label, numbers in found:
            if not label:
                raise Reject("missing_label", f"{place} has a box but no label. Give it one.")
            annotation.boxes.append(Box(self._corners(*numbers), label, place, {}))
        if not (size and all(size)):
            return annotation
        if annotation.size not in (None, size):
            raise Reject("size_mismatch", f"{place} gives the image another size. Correct it.")
        return annotation._replace(size=(size[0], size[1]))

    def _objects(self, row: Row, texts: list[str]) -> Iterator[tuple[str, list[float]]]:
        written = fill(self.label, row.cells) if self.label else ONE_CLASS
        if len(texts) == 4:
            yield label_name(written), [cells.number(text, row.decimal_comma) for text in texts]
            return
        if texts[0].startswith("{"):
            held = msgspec.json.decode(texts[0], type=_Objects)
            numbers = [value for box in held.bbox for value in box]
            labels = list(map(str, held.categories or held.category or held.label)) or None
        else:
            numbers = [float(word) for word in re.findall(r"[^\s,;\[\]()]+", texts[0])]
            labels = cells.as_list(written)
            if len(numbers) > 4 and not re.match(r"[\[(]\s*[\[(]", texts[0]):
                raise ValueError  # Several boxes need brackets, or decimal commas would pass.
        boxes = [numbers[at : at + 4] for at in range(0, len(numbers), 4)]
        if len(numbers) % 4:
            raise ValueError
        names = [written] * len(boxes) if labels is None else labels
        yield from zip(map(label_name, names), boxes, strict=True)

    def _corners(self, a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
        if self.columns.format == "cxcywh":
            return a - c / 2, b - d / 2, a + c / 2, b + d / 2
        return (a, b, c, d) if self.columns.format == "xyxy" else (a, b, a + c, b + d)


def _with_units(rows: list[Row], units: str) -> Iterator[Row]:
    valid = [row.annotation for row in rows if row.annotation and not row.problem]
    largest = max((max(box.corners) for found in valid for box in found.boxes), default=0)
    fractions = units == "fractions" or (units == "auto" and largest <= LARGEST_FRACTION)
    for row in rows:
        if row.annotation:
            row.annotation = row.annotation._replace(fractions=fractions)
            values = [value for box in row.annotation.boxes for value in box.corners]
            if (
                units == "auto"
                and not fractions
                and max(values, default=2) <= 1
                and any(v % 1 for v in values)
            ):
                detail = "Its boxes look like fractions, and other rows' like pixels. Use one unit."
                row.problem = row.problem or Reject("bad_box", detail)
        yield row
