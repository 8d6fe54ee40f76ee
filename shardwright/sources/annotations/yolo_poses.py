"""Tells YOLO's poses from its polygons where no `kpt_shape` says so. Both are rows of numbers."""

import contextlib

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.sources.annotations.export import ExportFolder

_FILES_EXAMINED = 20
_SLACK = 0.05  # A keypoint may lie a little outside its box.
_VALUES_OF_A_QUADRILATERAL = 8

Point = tuple[float, float]


def refuse_undeclared(found: ExportFolder, files: list[str]) -> None:
    """Stops if the first rows are all a box followed by equally many points that lie in it."""
    rows: list[list[float]] = []
    for file in files[:_FILES_EXAMINED]:
        with contextlib.suppress(ValueError, storage.Missing):  # Its own row will report that.
            lines = storage.read(f"{found.folder}/{file}").splitlines()
            rows += ([*map(float, line.split()[1:])] for line in lines if line.strip())
    if len({*map(len, rows)}) != 1 or (count := len(rows[0]) - 4) <= 0:
        return
    fields = next((n for n in (3, 2) if not count % n and all(_is_pose(r, n) for r in rows)), None)
    if fields is None:
        return
    # A small polygon lies in the box that its first four numbers would be, but so does its second
    # corner, and polygons seldom all have the same number of corners.
    has_stray_corner = any(not _is_inside((row[2], row[3]), row) for row in rows)
    are_alike = len(rows) > 2 and len(rows[0]) > _VALUES_OF_A_QUADRILATERAL
    if fields == 3 or has_stray_corner or are_alike:
        raise UsageError(
            f"The rows in {found.folder}/{files[0]} and the files after it look like poses, and "
            f"no data.yaml says so. Give it the line `kpt_shape: [{count // fields}, {fields}]`, "
            "or `task: segment` if they are polygons."
        )


def _is_pose(row: list[float], fields: int) -> bool:
    x, y, width, height, *rest = row
    if fields == 3 and not {*rest[2::3]} <= {0, 1, 2}:
        return False
    fits = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + _SLACK
    points = zip(rest[::fields], rest[1::fields], strict=True)
    return fits and all(_is_inside(point, row) for point in points if max(point) > 0)


def _is_inside(point: Point, row: list[float]) -> bool:
    x, y, width, height = row[:4]
    return abs(point[0] - x) <= width / 2 + _SLACK and abs(point[1] - y) <= height / 2 + _SLACK
