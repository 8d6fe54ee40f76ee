"""The three forms in which sources give the four numbers of a box."""

from collections.abc import Iterable, Iterator, Sequence

from shardwright.manifest.rows import Row

Corners = tuple[float, float, float, float]

# Fractions may overshoot a little. A table in pixels has some corner far beyond this.
LARGEST_FRACTION = 1.5
MEANINGS = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}


def to_corners(numbers: Sequence[float], form: str) -> Corners:
    a, b, c, d = numbers
    if form == "cxcywh":
        return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return (a, b, c, d) if form == "xyxy" else (a, b, a + c, b + d)


def reread(corners: Corners, was: str, form: str) -> Corners:
    """Returns the corners that a box has if its numbers are read in another form than they were."""
    x0, y0, x1, y1 = corners
    start = ((x0 + x1) / 2, (y0 + y1) / 2) if was == "cxcywh" else (x0, y0)
    return to_corners(corners if was == "xyxy" else (*start, x1 - x0, y1 - y0), form)


def reread_rows(was: str, form: str, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if row.annotation:
            boxes = row.annotation.boxes
            boxes[:] = (box._replace(corners=reread(box.corners, was, form)) for box in boxes)
        yield row
