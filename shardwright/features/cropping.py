"""The part of an image that a row's cells, or its one object, mark."""

import math
import re
from collections.abc import Sequence

from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.imaging.geometry import Corners, Geometry, Region, turn_corners, turned
from shardwright.manifest import cells
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import Row

OBJECT = "@object"
MARGIN = r"^(\d+|\d*\.\d+|\d*\.?\d+%)$"
_CONSTANT = re.compile(r"-?\d*\.?\d+")


def columns_of(crop: Sequence[str]) -> list[str]:
    return [part for part in crop if part != OBJECT and not _CONSTANT.fullmatch(part)]


def region_of(
    crop: Sequence[str], form: str | None, margin: str | None, loaded: LoadedRow, whole: Geometry
) -> Region:
    (width, height), annotation = whole.upright, loaded.row.annotation
    if annotation and OBJECT in crop:
        turn = whole.annotation_turn(annotation.size, "upright", "annotation")
        across, down = (1, 1) if annotation.fractions else turned(whole.upright, turn)
        x0, y0, x1, y1 = annotation.boxes[0].corners
        x0, y0, x1, y1 = turn_corners((x0 / across, y0 / down, x1 / across, y1 / down), turn)
        in_fractions = True
    else:
        numbers = _numbers(crop, loaded.row)
        x0, y0, x1, y1 = _corners(numbers, form)
        if in_fractions := max(numbers) <= 1:
            loaded.observed.warning_codes |= {"crop_in_fractions"}
    if in_fractions:
        x0, y0, x1, y1 = x0 * width, y0 * height, x1 * width, y1 * height
    subject = f"The box {x0:g}, {y0:g} to {x1:g}, {y1:g}"
    if not (x0 < x1 and y0 < y1 and math.isfinite(x0 + y0 + x1 + y1)):
        raise Reject("bad_box", f"{subject} has no area. Correct it, or choose a --box-format.")
    if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
        raise Reject("bad_box", f"{subject} lies outside the {width}x{height} image. Correct it.")
    if max(-x0, -y0, x1 - width, y1 - height) > 0.5:
        loaded.adjustments.append(("box_clipped", f"{subject} passes the {width}x{height} image."))
    loaded.observed.boxes += 1
    wider, higher = (_margin(margin, side) for side in (x1 - x0, y1 - y0))
    left, top = (max(0, math.floor(round(edge, 3))) for edge in (x0 - wider, y0 - higher))
    right, bottom = (math.ceil(round(edge, 3)) for edge in (x1 + wider, y1 + higher))
    left, top = min(left, width - 1), min(top, height - 1)
    return left, top, min(width, max(right, left + 1)), min(height, max(bottom, top + 1))


def _numbers(crop: Sequence[str], row: Row) -> list[float]:
    texts = [part if _CONSTANT.fullmatch(part) else fill(part, row) for part in crop]
    items = texts if len(texts) == 4 else texts[0].strip("[]()").replace(",", " ").split()
    try:
        a, b, c, d = (cells.number(item, row.decimal_comma) for item in items)
    except ValueError:
        raise Reject(
            "bad_box", f"{', '.join(crop)} hold {texts}, not four numbers. Correct them."
        ) from None
    return [a, b, c, d]


def _corners(numbers: list[float], form: str | None) -> Corners:
    x, y, a, b = numbers
    if form == "cxcywh":
        return x - a / 2, y - b / 2, x + a / 2, y + b / 2
    return (x, y, x + a, y + b) if form == "xywh" else (x, y, a, b)


def _margin(margin: str | None, side: float) -> float:
    """Pixels if it is whole, and otherwise a share of the box's side."""
    if not margin or margin.isdecimal():
        return int(margin or 0)
    return side * (float(margin[:-1]) / 100 if margin.endswith("%") else float(margin))
