"""Turns a table with a row for each box into one with a row for each image."""

import dataclasses
from collections.abc import Iterator

from shardwright.errors import Reject, UsageError
from shardwright.features.protocols import HasBoxes
from shardwright.manifest.columns import (
    ID_COLUMNS,
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    Columns,
    fill,
    label_name,
)
from shardwright.manifest.rows import CORNERS, Annotation, Box, Row
from shardwright.manifest.split_names import split_name
from shardwright.sources.table import Table

_BY_CORNERS = (
    CORNERS,
    ("x_min", "y_min", "x_max", "y_max"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_BY_EXTENT = (("x", "y", "w", "h"), ("bbox_x", "bbox_y", "bbox_width", "bbox_height"))
_SIZES = (("width", "height"), ("image_width", "image_height"))
COLUMNS = {name for names in (*_BY_CORNERS, *_BY_EXTENT, *_SIZES) for name in names}
_MEASURES = ("score", "confidence", "conf", "area", "difficult", "truncated", "iscrowd")
# Fractions may overshoot a little. A table in pixels has some corner far beyond this.
LARGEST_FRACTION = 1.5


def group(
    source: str, table: Table, image: str | None, split: str | None, boxes: HasBoxes
) -> Table:
    columns = Columns(source, table.columns)
    image = columns.choose(image, IMAGE_COLUMNS, "image", "--image")
    corners = next((c for c in (*_BY_CORNERS, *_BY_EXTENT) if all(map(columns.has, c))), None)
    if corners is None:
        raise UsageError(
            f"{source} has no box columns. They are named xmin, ymin, xmax and ymax, or x, y, w "
            f"and h. Its columns are: {', '.join(table.columns)}."
        )
    taken = {*COLUMNS, *IMAGE_COLUMNS, *ID_COLUMNS, *SPLIT_COLUMNS, image, ""}
    spare = [name for name in table.columns if name not in taken]
    label, units = boxes.table_settings()
    if not label and len(spare) == 1 and spare[0] not in (*LABEL_COLUMNS, *_MEASURES):
        label = spare[0]
        table.warnings.append(f"The one column left, {label!r}, was taken for the boxes' label.")
    label = columns.choose(label, LABEL_COLUMNS, "label", "--label")
    split = split or next(filter(columns.has, SPLIT_COLUMNS), "split")
    sizes = next((pair for pair in _SIZES if all(map(columns.has, pair))), None)
    rows = _grouped(table.rows, image, _BoxColumns(corners, label, split, sizes), units)
    return dataclasses.replace(table, box_attributes=(), rows=rows)


@dataclasses.dataclass(frozen=True)
class _BoxColumns:
    corners: tuple[str, ...]
    label: str
    split: str
    sizes: tuple[str, str] | None

    def add(self, row: Row, annotation: Annotation) -> Annotation:
        place, cells = f"row {row.place}", row.cells
        if row.problem:
            raise Reject(row.problem.reason, f"{place}: {row.problem.detail}")
        label = label_name(fill(self.label, cells))
        texts = [cells.get(name, "") for name in self.corners]
        if not any(texts):  # An image without objects.
            return annotation
        if not label:
            raise Reject("missing_label", f"{place} has a box but no label. Give it one.")
        try:
            x0, y0, x1, y1 = map(_number, texts)
            size = [round(_number(cells.get(name) or "0")) for name in self.sizes or ()]
        except (ValueError, OverflowError):
            raise Reject("bad_box", f"{place}: {', '.join(texts)} are not four numbers.") from None
        if self.corners in _BY_EXTENT:
            x1, y1 = x0 + x1, y0 + y1
        annotation.boxes.append(Box((x0, y0, x1, y1), label, place, {}))
        return annotation._replace(size=(size[0], size[1])) if size and all(size) else annotation


def _number(text: str) -> float:
    whole, comma, fraction = text.partition(",")
    if comma and len(fraction) == 3 and whole.lstrip("-") != "0":
        raise ValueError(text)  # 1,234 could be a thousand or one.
    return float(text.replace(",", "."))


def _grouped(rows: Iterator[Row], image: str, columns: _BoxColumns, units: str) -> Iterator[Row]:
    images: dict[tuple[str, str], Row] = {}
    for row in rows:
        path = row.place
        try:
            path = fill(image, row.cells) or path
            first = images.setdefault(
                (row.folder, path), Row(row.place, row.cells, folder=row.folder)
            )
            if len({split_name(fill(columns.split, e.cells)) for e in (first, row)}) > 1:
                raise Reject("bad_cell", f"Row {row.place} puts the image in another split.")
            first.annotation = columns.add(row, first.annotation or Annotation([]))
        except Reject as reject:
            first = images.setdefault((row.folder, path), row)
            first.problem = first.problem or reject
    sound = [row.annotation for row in images.values() if row.annotation and not row.problem]
    largest = max((max(box.corners) for found in sound for box in found.boxes), default=0)
    fractions = units == "fractions" or (units == "auto" and largest <= LARGEST_FRACTION)
    for row in images.values():
        if row.annotation:
            row.annotation = row.annotation._replace(fractions=fractions)
        yield row
