"""One row of a source, and the issue that lists it where it is left out or adjusted."""

import bisect
import collections
import itertools
import pickle
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import msgspec

from shardwright.containers.base import Pointer
from shardwright.errors import Filtered, ListKind, Reject
from shardwright.manifest.columns import ID, PATH, SPLIT, Cells

BoxAttribute = Literal["difficult", "truncated", "view", "is_crowd", "area", "occluded", "group"]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ONE_CLASS = "object"
IGNORED = "__ignore__"
"""labelme's name for pixels that do not count."""
UNANNOTATED = "@unannotated"
"""A row has this cell if its part of the source has no annotations, as many a test set has none."""
CARRIED = "\0"
"""It starts the labels of a carried row, which the dataset names and the source may not."""
NEW_CLASSES = "@classes"
"""The cell of a merged record that gives, as JSON, the new number of each class in its mask."""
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
    """The place at which the user finds it, such as "row 7"."""
    attributes: dict[BoxAttribute, Any]
    outlines: tuple[Outline, ...] = ()
    """The outlines whose union is the object."""
    keypoints: tuple[float, ...] = ()
    """An x, a y and COCO's visibility for each of the source's keypoints."""


class Annotation(NamedTuple):
    boxes: list[Box]
    size: tuple[int, int] | None = None
    fractions: bool = False


class Origin(NamedTuple):
    """What a dataset's ledger knows of the row that one of its records was made from."""

    picture: bytes
    group_key: int


class UnitCount(NamedTuple):
    """How many tiles or frames a row has, and the ranges of them that a worker takes together."""

    total: int
    together: int
    """The most units in a range. The file is opened for each range."""
    starts: tuple[int, ...] = ()
    """The units, ascending, at which it is cheap to start a range, such as key frames."""
    notes: bytes = b""
    """What counting has learnt about the file, so that no range need learn it again."""

    def range_end(self, start: int) -> int:
        """Returns the end of the range that a unit lies in."""
        at = bisect.bisect_right(self.starts, start)
        first = self.starts[at - 1] if at else 0
        end = first + ((start - first) // self.together + 1) * self.together
        return min(end, *self.starts[at : at + 1], self.total)


class ReviewLine(NamedTuple):
    """One image in a table that the user has given to --review or --exclude."""

    place: str
    id: str
    keep: bool
    split: str = ""
    labels: str = ""
    """Its labels with semicolons between, or nothing to leave them as they are."""
    mark: str = ""
    """A digest of the line and its file, by which a dataset knows that it has applied it."""


class Row(msgspec.Struct):
    """A layout fills in what it knows. The recipe decides the rest, in `read_rows`."""

    place: str
    """The row number that the user sees, or another way to find the row."""
    cells: Cells
    problem: Reject | None = None
    annotation: Annotation | None = None
    record: Pointer | None = None
    folder: str = ""
    """The folder below the source's root at which its relative paths start."""
    id: str = ""
    labels: tuple[str, ...] = ()
    index: int = 0
    """Counts the source's rows from 0. Until the plan is decided, it only sorts them so."""
    path: str = ""
    split: str = ""
    group: str = ""
    lacks_label: bool = False
    """The recipe has a key for a label, and this row's cell is empty."""
    decimal_comma: bool = False
    first_unit: int = 0
    end_unit: int | None = None
    """The range of its tiles or frames that this copy stands for. The last has no end."""
    private_id: str = ""
    """The id as it was written, where `id` hides a part of it. It is never stored."""
    unit_count: UnitCount | None = None
    is_numbered: bool = False
    """Its id only counts the rows, so another version may give it to another picture."""
    origin: Origin | None = None
    carried: bytes = b""
    """Its packed ledger entry, if it comes from the dataset that a source is appended to."""
    copies: dict[str, str] | None = None
    """The id of an identical picture in each split of the previous versions but its own."""
    review_line: ReviewLine | None = None
    """Its line in the file of --review, until that has been applied."""
    labels_in_source: tuple[str, ...] | None = None
    """It is set where `labels` are those of a review."""

    @property
    def is_partial(self) -> bool:
        """True if other copies of the row stand for its other tiles or frames."""
        return bool(self.first_unit or self.end_unit)

    def get(self, column: str, /) -> str | None:
        cell = self.cells.get(column)
        if cell is None and column in OWN_COLUMNS:
            cell = getattr(self, OWN_COLUMNS[column])
        return cell

    def pack(self) -> bytes:
        """Returns the row as bytes, which the planner can move without reading them."""
        return pickle.dumps(msgspec.structs.astuple(self), 5)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(*pickle.loads(packed))


class Rows(list[Row]):
    """A list of rows, which is pickled as tuples in half the time."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (list(map(msgspec.structs.astuple, self)),)


def _rebuilt(fields: list[tuple[Any, ...]]) -> Rows:
    return Rows(itertools.starmap(Row, fields))


class RowIssue(msgspec.Struct):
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


class IssueCounts(msgspec.Struct):
    """How many rows were left out or adjusted, by kind and reason. Any two add up."""

    reasons: dict[str, dict[str, int]] = {}

    @classmethod
    def of(cls, issues: Iterable[RowIssue]) -> "IssueCounts":
        counts = cls()
        for (kind, reason), count in collections.Counter(
            (n.kind, n.reason) for n in issues
        ).items():
            counts.add(kind, reason, count)
        return counts

    def add(self, kind: str, reason: str, count: int) -> None:
        """Keeps the keys sorted, since they are stored in `dataset.json`."""
        own = self.reasons.get(kind, {})
        own = dict(sorted((own | {reason: own.get(reason, 0) + count}).items()))
        self.reasons = dict(sorted((self.reasons | {kind: own}).items()))

    def merge(self, other: "IssueCounts") -> None:
        for kind, counts in other.reasons.items():
            for reason, count in counts.items():
                self.add(kind, reason, count)

    def count(self, kind: str) -> int:
        return sum(self.reasons.get(kind, {}).values())
