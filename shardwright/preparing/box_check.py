"""Stops a job whose boxes do not fit their images, and says in which form they would."""

import contextlib
import itertools

from shardwright.encoding.rows import for_each_row
from shardwright.errors import DataError, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.boxes import BoxesFeature, describe
from shardwright.features.image import ImageFeature
from shardwright.imaging.geometry import Size
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.preparing.probe import has_no_url
from shardwright.sources.box_formats import MEANINGS, Corners, reread

_ROWS, _FILES_OPENED = 100, 24
_OVERHANG = 0.02  # The share of a side by which a careless box may pass the edge.
_LEAST_MISFITS = 2
_LEAST_UNEXPLAINED = 20  # It takes more to stop a job where no other form would fit either.


def require_right_form(job: Job, head: list[Row], form: str) -> None:
    if not form or any(one.clip for one in job.recipe.features.having(BoxesFeature).values()):
        return
    rows = [row for row in head if row.annotation and row.annotation.boxes and not row.problem]
    boxes = [
        (row, box, size)
        for row, size in _with_sizes(job, rows[:_ROWS])
        for box in (row.annotation.boxes if row.annotation else ())
    ]
    misfits = [(row, box) for row, box, size in boxes if not _fits(box.corners, size)]
    if len(misfits) < _LEAST_MISFITS or 4 * len(misfits) < len(boxes):
        return
    others = [
        f"--box-format {other} reads them as {meaning}"
        for other, meaning in MEANINGS.items()
        if 20 * sum(not _fits(reread(box.corners, form, other), size) for _, box, size in boxes)
        <= len(boxes)
    ]
    if not (others or len(misfits) >= _LEAST_UNEXPLAINED):
        return
    row, box = misfits[0]
    cause = "They may be those of larger images."
    raise DataError(
        f"{job.source.location}: read as {MEANINGS[form]}, {len(misfits):,} of the first "
        f"{len(boxes):,} boxes do not fit their images, such as {describe(box)} in {row.path}. "
        + (f"They fit if {', or if '.join(others)}." if others else cause)
        + " If they are right, pass --clip-boxes."
    )


def _fits(corners: Corners, size: Size) -> bool:
    x0, y0, x1, y1 = (value / side for value, side in zip(corners, size * 2, strict=True))
    return -_OVERHANG <= x0 <= x1 <= 1 + _OVERHANG and -_OVERHANG <= y0 <= y1 <= 1 + _OVERHANG


def _with_sizes(job: Job, rows: list[Row]) -> list[tuple[Row, Size]]:
    """Opens a few images whose annotations state no size. Downloads are left out."""
    known, unknown = [], []
    for row in rows:
        assert row.annotation
        if size := (1, 1) if row.annotation.fractions else row.annotation.size:
            known.append((row, size))
        elif has_no_url(job, row):
            unknown.append(row)
    unknown = unknown[:_FILES_OPENED]
    sizes = (
        for_each_row(job.with_resources(source_bytes=1 << 20), unknown, _size) if unknown else ()
    )
    return known + [(row, size) for row, size in zip(unknown, sizes, strict=True) if size]


def _size(job: Job, loaded: LoadedRow) -> Size | None:
    images = job.recipe.features.having(ImageFeature).items()
    for key, image in () if loaded.problem else itertools.islice(images, 1):
        with contextlib.suppress(Reject):  # Its own row will say what is wrong.
            return image.replace(crop=None, crop_margin=None, crop_format=None).extent(key, loaded)[
                0
            ]
    return None
