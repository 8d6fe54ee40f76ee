"""Finds the columns of a table that hold a box, and what their four numbers mean."""

from collections.abc import Collection
from typing import NamedTuple

from shardwright.errors import UsageError, some
from shardwright.manifest.rows import CORNERS

_TOP_LEFT = (("xmin", "ymin"), ("x_min", "y_min"), ("x1", "y1"), ("x_1", "y_1"), ("left", "top"))
_CENTRES = (
    ("cx", "cy"), ("xc", "yc"), ("x_center", "y_center"), ("center_x", "center_y"),
    ("x_centre", "y_centre"), ("centre_x", "centre_y"), ("xcenter", "ycenter"),
)  # fmt: skip
_EXTENTS = (
    ("w", "h"),
    ("bbox_width", "bbox_height"),
    ("box_width", "box_height"),
    ("bbox_w", "bbox_h"),
)
_PLAIN_SIZE = ("width", "height")
_IMAGE_SIZES = (("image_width", "image_height"), ("img_width", "img_height"))
_FORMATS: dict[tuple[str, ...], str] = {
    CORNERS: "xyxy",
    ("x_min", "y_min", "x_max", "y_max"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("x_1", "y_1", "x_2", "y_2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("xtl", "ytl", "xbr", "ybr"): "xyxy",
    **{
        (*start, *extent): "cxcywh" if start in _CENTRES else "xywh"
        for extent in (*_EXTENTS, _PLAIN_SIZE)
        for start in (("x", "y"), ("bbox_x", "bbox_y"), *_TOP_LEFT, *_CENTRES)
    },
}
_CELLS = ("bbox", "bboxes", "box", "boxes", "bounding_box", "objects")
_CHOOSE = (
    "--box-format xyxy reads two corners, --box-format xywh a corner and a size, "
    "and --box-format cxcywh a centre and a size."
)
NAMES = {name for names in (*_FORMATS, *_IMAGE_SIZES, _CELLS) for name in names}


class BoxColumns(NamedTuple):
    names: tuple[str, ...]
    """Four, or one whose cell holds the numbers."""
    format: str
    image_size: tuple[str, ...]


def has_boxes(columns: Collection[str]) -> bool:
    return bool(candidates(columns))


def choose(source: str, columns: list[str], given: str | None) -> BoxColumns:
    if {"x3", "y3", "x4", "y4"} <= set(columns):
        raise UsageError(
            f"{source} holds oriented boxes, of four corners, which are not supported."
        )
    found = candidates(columns)
    if not found:
        raise UsageError(
            f"{source} has no box columns. They are named xmin, ymin, xmax and ymax, or x, y, w "
            f"and h, or bbox. Its columns are: {some(columns, 20)}."
        )
    names = next((names for names in found if _FORMATS.get(names) == given), found[0])
    sizes = (pair for pair in (_PLAIN_SIZE, *_IMAGE_SIZES) if pair[0] not in names)
    image_size = next((pair for pair in sizes if set(pair) <= set(columns)), ())
    if not given and len(names) == 1:
        raise UsageError(
            f"{source}: the numbers in {names[0]!r} do not say what they are. {_CHOOSE}"
        )
    if not given and names == ("x", "y", *_PLAIN_SIZE) and not image_size:
        raise UsageError(
            f"{source}: width and height may be the box's or the image's. If they are the box's, "
            "--box-format xywh takes x and y for its corner, and --box-format cxcywh "
            "for its centre."
        )
    return BoxColumns(names, given or _FORMATS[names], image_size)


def candidates(columns: Collection[str]) -> list[tuple[str, ...]]:
    cells = ((name,) for name in _CELLS)
    return [names for names in (*_FORMATS, *cells) if set(names) <= set(columns)]
