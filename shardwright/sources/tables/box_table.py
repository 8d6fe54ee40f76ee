"""A table of boxes: a row for each, or a row for each image with its boxes in one cell."""

import dataclasses
import re
import shlex
from collections.abc import Iterator

import msgspec

from shardwright.errors import Reject, UsageError, some
from shardwright.features.boxes import ATTRIBUTES, BoxesFeature, checked_attributes
from shardwright.manifest import cells
from shardwright.manifest.columns import (
    ID_COLUMNS,
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    Columns,
    columns_in,
    fill,
    label_name,
)
from shardwright.manifest.rows import ONE_CLASS, Annotation, Box, BoxAttribute, Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import grouping
from shardwright.sources.box_formats import LARGEST_FRACTION, to_corners
from shardwright.sources.table import Table
from shardwright.sources.tables import box_columns

_OF_CLASSES = re.compile(
    r"(\w+_)?(class|label|category|species)(_?name)?|(cell_|object_)?type|(object_)?name|object"
)
_CLASS_NUMBERS = ("class_id", "classid", "category_id", "label_id", "cls")
_ANGLES = ("angle", "rotation", "theta")
_MEASURES = (*_ANGLES, "score", "confidence", "conf", "area", "difficult", "truncated", "iscrowd")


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
        label = (
            columns.require(label, "--label")
            if label
            else _label_column(columns, spare, table.warnings)
        )
    if not (label or one_class or own.names == ("objects",)):
        table.warnings.append(
            Notice("one_class", f"There is no label column, so every box is an {ONE_CLASS!r}.")
        )
    angle = next((name for name in _ANGLES if name in table.columns), None)
    split, attributes = (
        grouping.split_column(columns, recipe.splits.column),
        _attributes(table, own),
    )
    reader = _Reader(own, label, angle, attributes)
    used = {
        *attributes.values(),
        *own.names,
        *own.image_size,
        *(columns_in(label) if label else ()),
    }

    def rows() -> Iterator[Row]:
        yield from _with_units(grouping.by_image(table, image, split, reader.add), units)

    spare = [name for name in table.spare if name not in used]
    return dataclasses.replace(
        table, box_attributes=tuple(attributes), rows=rows(), spare=spare, box_format=own.format
    )


def _attributes(table: Table, own: box_columns.BoxColumns) -> dict[str, str]:
    """Returns the column of each attribute of a box, or its key among Hugging Face's `objects`.

    A name such as `group` may mean anything, so it counts only in a table as `extract` writes it.
    """
    names = table.columns
    if own.names == ("objects",):
        cells = (row.cells.get("objects", "") for row in table.peek())
        names = re.findall(r'"(\w+)"\s*:', next(filter(None, cells), ""))
        is_extracted = names[:2] == ["bbox", "categories"] and table.columns[-1] in ("id", "split")
    else:
        is_extracted = (names[0], *names[-2:]) == ("image", "split", "id")
    found: dict[str, str] = {name: name for name in ATTRIBUTES if is_extracted and name in names}
    crowd = next((name for name in ("is_crowd", "iscrowd") if name in names), None)
    return found | {"is_crowd": crowd} if crowd else found


def _label_column(columns: Columns, spare: list[str], warnings: list[Notice]) -> str:
    """A column is the label by its name, and never because it happens to be there."""
    for names in (LABEL_COLUMNS, [*filter(_OF_CLASSES.fullmatch, spare)], _CLASS_NUMBERS):
        if found := columns.usual(names, "label", "--label"):
            if names != LABEL_COLUMNS:
                message = (
                    f"The column {found!r} was taken for the boxes' label. To use another column, "
                    "pass --label."
                )
                warnings.append(Notice("label_column_inferred", message))
            return found
    options = some(f"--label {shlex.quote(name)}" for name in spare)
    raise UsageError(
        f"{columns.source} has no column with a usual name for labels. --no-label gives all boxes "
        f"one class. To take their classes from a column, pass {options}."
    )


@dataclasses.dataclass(frozen=True)
class _Reader:
    columns: box_columns.BoxColumns
    label: str | None
    angle: str | None
    attributes: dict[str, str]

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
        if self.angle and row.cells.get(self.angle, "").strip("0.,-"):
            detail = f"{place} is turned by its {self.angle}, and oriented boxes are not supported."
            raise Reject("bad_box", detail)
        for at, (label, numbers) in enumerate(found):
            if not label:
                raise Reject("missing_label", f"{place} has a box but no label. Give it one.")
            annotation.boxes.append(
                Box(
                    to_corners(numbers, self.columns.format),
                    label,
                    place,
                    self._attributes(row, at),
                )
            )
        if not (size and all(size)):
            return annotation
        if annotation.size not in (None, size):
            raise Reject("size_mismatch", f"{place} gives the image another size. Correct it.")
        return annotation._replace(size=(size[0], size[1]))

    def _attributes(self, row: Row, at: int) -> dict[BoxAttribute, object]:
        """Returns those of the row's box that has this number."""
        if not self.attributes:
            return {}
        try:
            if self.columns.names == ("objects",):
                lists = msgspec.json.decode(row.cells["objects"])
                return checked_attributes({n: lists[key][at] for n, key in self.attributes.items()})
            texts = {name: row.cells.get(key, "") for name, key in self.attributes.items()}
            crowd = texts.get("is_crowd", "")
            return checked_attributes(texts | {"is_crowd": cells.TRUTHS.get(crowd.lower(), crowd)})
        except (ValueError, LookupError, TypeError, msgspec.MsgspecError) as error:
            names = some(self.attributes.values())
            raise Reject(
                "bad_box", f"row {row.place}: one of {names} is not valid ({error})."
            ) from None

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
