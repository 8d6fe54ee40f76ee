"""One row of a source, and the line that lists it where it is left out or adjusted."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import msgspec

from shardwright.containers.base import Pointer
from shardwright.errors import Filtered, ListKind, Reject
from shardwright.manifest.columns import ID, PATH, SPLIT, Cells

BoxAttribute = Literal["difficult", "truncated", "view", "is_crowd", "area"]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ONE_CLASS = "object"
_STRETCH_ROWS = 100_000
OWN_COLUMNS = {ID: "id", PATH: "path", SPLIT: "split"}


class Outline(NamedTuple):
    """An object's pixels as its source writes them. A worker parses and draws them."""

    kind: Literal["coco", "cvat", "png", "columns", "rows"]
    """`coco` is the JSON of a `segmentation`, and stands for every tool's polygons."""
    data: bytes
    window: tuple[int, ...] = ()
    """Left, top, width and height, where it covers only a part of the image."""

    @classmethod
    def of_polygon(cls, points: Iterable[Sequence[float]]) -> Self:
        return cls("coco", msgspec.json.encode([[value for point in points for value in point]]))


class Box(NamedTuple):
    corners: tuple[float, float, float, float]
    label: str
    place: str
    """Where the user finds it, such as "row 7"."""
    attributes: dict[BoxAttribute, Any]
    outlines: tuple[Outline, ...] = ()
    """Their union is the object."""
    keypoints: tuple[float, ...] = ()
    """An x, a y and COCO's visibility for each of the source's keypoints."""


class Annotation(NamedTuple):
    boxes: list[Box]
    size: tuple[int, int] | None = None
    fractions: bool = False


class Row(msgspec.Struct):
    """A layout fills in what it knows. The recipe decides the rest, in `read_rows`."""

    place: str
    """The row number that the user sees, or another way to find the row."""
    cells: Cells
    problem: Reject | None = None
    annotation: Annotation | None = None
    record: Pointer | None = None
    folder: str = ""
    """Where its relative paths start, below the source's root."""
    id: str = ""
    labels: tuple[str, ...] = ()
    index: int = 0
    """Counts the source's rows from 0."""
    path: str = ""
    split: str = ""
    group: str = ""
    lacks_label: bool = False
    """The recipe has a key for a label, and this row's cell is empty."""
    decimal_comma: bool = False
    first_tile: int = 0
    end_tile: int | None = None
    """A row of many tiles is dealt out in runs. The last has no end."""
    private_id: str = ""
    """The id as it was written, where `id` hides a part of it. It is never stored."""

    @property
    def is_cut(self) -> bool:
        return bool(self.first_tile or self.end_tile)

    def get(self, column: str, /) -> str | None:
        cell = self.cells.get(column)
        if cell is None and column in OWN_COLUMNS:
            cell = getattr(self, OWN_COLUMNS[column])
        return cell


class Rows(list[Row]):
    """A list of rows of one class, which is pickled as tuples in half the time."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self[0]) if self else Row, list(map(msgspec.structs.astuple, self)))


def _rebuilt(kind: type[Row], fields: list[tuple[Any, ...]]) -> Rows:
    return Rows(itertools.starmap(kind, fields))


class ListedRow(msgspec.Struct):
    """A line of rejected.csv, filtered.csv or adjusted.csv."""

    kind: ListKind
    index: int
    row: str
    id: str
    path: str
    reason: str
    detail: str

    @classmethod
    def on(cls, row: Row, kind: ListKind, reason: str, detail: str) -> Self:
        return cls(kind, row.index, row.place, row.id, row.path, reason, detail)

    def as_row(self) -> Row:
        problem = (Filtered if self.kind == "filtered" else Reject)(self.reason, self.detail)
        return Row(self.row, {}, problem, id=self.id, index=self.index, path=self.path)


def in_stretches(lines: Iterable[ListedRow]) -> Iterable[tuple[int, list[ListedRow]]]:
    """Groups lines by their stretch of the source, so that each group can be sorted alone."""
    stretches = collections.defaultdict(list)
    for line in lines:
        stretches[line.index // _STRETCH_ROWS].append(line)
    return stretches.items()
