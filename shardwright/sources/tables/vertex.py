"""Vertex AI's JSON Lines, turned into a plain table with an image, a split and labels or boxes."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import msgspec

from shardwright.errors import Reject, UsageError
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Annotation, Box, Row
from shardwright.sources import blocks
from shardwright.sources.table import Table, cell_text

_IMAGE, _BOXES, _RESOURCE_LABELS = "imagegcsuri", "boundingboxannotations", "dataitemresourcelabels"
_CLASSES = ("classificationannotation", "classificationannotations")
_SPLIT = "aiplatform.googleapis.com/ml_use"


class _Class(msgspec.Struct, rename="camel"):
    display_name: str


class _Box(_Class):
    """Vertex AI leaves out a corner that is 0."""

    x_min: float = 0
    y_min: float = 0
    x_max: float = 0
    y_max: float = 0


def is_its_table(table: Table) -> bool:
    return _IMAGE in table.columns


def as_plain_table(path: str, table: Table) -> Table:
    if others := [n for n in table.columns if "annotation" in n and n not in (_BOXES, *_CLASSES)]:
        raise UsageError(f"{path} holds Vertex AI's {others[0]}, which are not supported.")
    has_boxes = _BOXES in table.columns
    labels = ["label"] if {*_CLASSES} & {*table.columns} else []
    has_splits = any(_SPLIT in row.cells.get(_RESOURCE_LABELS, "") for row in table.peek(1000))
    return dataclasses.replace(
        table,
        columns=["image", *labels, *(["split"] if has_splits else [])],
        rows=blocks.through(functools.partial(_plain_rows, has_boxes), table.rows),
        box_attributes=() if has_boxes else None,
    )


def _plain_rows(has_boxes: bool, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        cells, row.cells = row.cells, {"image": row.cells.get(_IMAGE, "")}
        try:
            _fill(row, cells, has_boxes)
        except msgspec.MsgspecError as error:
            row.problem = row.problem or Reject("bad_annotation", f"{error}. Correct it.")
        yield row


def _fill(row: Row, cells: dict[str, str], has_boxes: bool) -> None:
    tags = msgspec.json.decode(cells.get(_RESOURCE_LABELS) or "{}", type=dict[str, object])
    row.cells["split"] = str(tags.get(_SPLIT) or "unassigned")
    written = next(filter(None, map(cells.get, _CLASSES)), "[]")
    classes = msgspec.json.decode(written, type=_Class | list[_Class], strict=False)
    names = [one.display_name for one in (classes if isinstance(classes, list) else [classes])]
    row.cells["label"] = cell_text(names) if len(names) > 1 else "".join(names)
    if has_boxes:
        found = msgspec.json.decode(cells.get(_BOXES) or "[]", type=list[_Box], strict=False)
        boxes = [
            Box((b.x_min, b.y_min, b.x_max, b.y_max), label_name(b.display_name), f"box {at}", {})
            for at, b in enumerate(found, 1)
        ]
        row.annotation = Annotation(boxes, fractions=True)
