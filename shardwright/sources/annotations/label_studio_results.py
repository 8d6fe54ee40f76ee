"""Turns what one annotator has done in Label Studio into choices and objects."""

import collections
import math
from typing import Any, NamedTuple

import msgspec

from shardwright.errors import Reject
from shardwright.manifest.columns import column_name, label_name
from shardwright.manifest.rows import ONE_CLASS, Box, Outline
from shardwright.sources.annotations import export, label_studio_brush

Point = tuple[float, float]

SHAPES = ("rectangle", "polygon", "ellipse", "brush")
_ELLIPSE_CORNERS = 64
_OF_REGIONS = (*SHAPES, "keypoint")


class Result(msgspec.Struct):
    """One region, or one answer about the image or a region. Places are in percent."""

    type: str
    id: str | None = None
    from_name: str = ""
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None
    parent: str | None = msgspec.field(default=None, name="parentID")

    @property
    def kind(self) -> str:
        """Such as `rectangle`, whether the region has its labels itself or in a second result."""
        kind = self.type.lower().removesuffix("labels") or "labels"
        return "choices" if kind == "taxonomy" else kind

    @property
    def names(self) -> list[str]:
        own = self.value.get(self.type.lower()) or []
        paths = (
            name if isinstance(name, list) else [name] for name in own
        )  # A taxonomy has paths.
        return (
            [label_name("/".join(map(str, path))) for path in paths]
            if isinstance(own, list)
            else []
        )


class Work(NamedTuple):
    choices: dict[str, list[str]]
    """The answers about the whole image, by the name of each question."""
    boxes: list[Box]
    size: tuple[int, int] | None
    unused: list[str]
    """The kind of each result that has no place in a record."""


def keypoint_names(results: list[Result]) -> list[str]:
    labels = _labels_by_region(results)
    return [_label(one, labels) for one in results if one.kind == "keypoint"]


def parse(results: list[Result], keypoints: list[str]) -> Work:
    """Raises `Reject`, or the errors of a value that is missing or of another type."""
    labels, regions = _labels_by_region(results), {r.id for r in results if r.kind in _OF_REGIONS}
    sizes = ((one.original_width, one.original_height) for one in results)
    size = next(
        ((round(width), round(height)) for width, height in sizes if width and height), None
    )
    work, objects, points = Work({}, [], size, []), dict[object, Box](), list[Result]()
    for number, one in enumerate(results, 1):
        if one.kind == "choices" and (one.id is None or one.id not in regions):
            work.choices.setdefault(column_name(one.from_name), []).extend(one.names)
        elif one.kind in _OF_REGIONS and not size:
            raise Reject("bad_annotation", f"Result {number} states no original_width and height.")
        elif one.kind in SHAPES and size:
            if box := _box(one, _label(one, labels), f"result {number}", size):
                objects[one.id if one.id and one.id not in objects else number] = box
        elif one.kind == "keypoint":
            points.append(one)
        elif one.kind != "labels":
            work.unused.append(one.type)
    if points and size:
        _add_keypoints(objects, [(one, _label(one, labels)) for one in points], keypoints, size)
    work.boxes.extend(objects.values())
    return work


def _labels_by_region(results: list[Result]) -> dict[str | None, list[str]]:
    return {one.id: one.names for one in results if one.kind == "labels" and one.id}


def _label(region: Result, labels: dict[str | None, list[str]]) -> str:
    names = region.names or labels.get(region.id) or [ONE_CLASS]
    if len(names) > 1:
        raise Reject("bad_annotation", f"A region has several labels: {', '.join(names)}.")
    return names[0]


def _box(region: Result, label: str, place: str, size: tuple[int, int]) -> Box | None:
    value, (width, height) = region.value, size
    if region.kind == "brush":
        outline = label_studio_brush.outline_of(label_studio_brush.decode(value["rle"], *size))
        if not outline:
            return None
        x, y, columns, rows = outline.window
        return Box((x, y, x + columns, y + rows), label, place, {}, (outline,))
    if region.kind == "polygon":
        corners = [(float(x) * width / 100, float(y) * height / 100) for x, y in value["points"]]
    elif region.kind == "ellipse":
        across, down = float(value["radiusX"]) * width / 100, float(value["radiusY"]) * height / 100
        turns = (step * math.tau / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS))
        corners = _placed([(across * math.cos(t), down * math.sin(t)) for t in turns], value, size)
    else:
        wide, high = float(value["width"]) * width / 100, float(value["height"]) * height / 100
        corners = _placed([(0, 0), (wide, 0), (wide, high), (0, high)], value, size)
    box = export.box_around(corners, label, place)
    is_upright = region.kind == "rectangle" and not float(value.get("rotation") or 0) % 90
    return box if is_upright else box._replace(outlines=(Outline.of_polygon(corners),))


def _placed(points: list[Point], value: dict[str, Any], size: tuple[int, int]) -> list[Point]:
    """A region turns clockwise about its x and y: a rectangle's corner, or an ellipse's centre."""
    x, y = float(value["x"]) * size[0] / 100, float(value["y"]) * size[1] / 100
    turn = math.radians(float(value.get("rotation") or 0))
    cos, sin = math.cos(turn), math.sin(turn)
    return [(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in points]


def _add_keypoints(
    objects: dict[object, Box],
    points: list[tuple[Result, str]],
    names: list[str],
    size: tuple[int, int],
) -> None:
    """A keypoint belongs to its parent region, or else to the one object that it lies in.

    In an image without regions, all keypoints are those of one object.
    """
    places = [
        (float(one.value["x"]) * size[0] / 100, float(one.value["y"]) * size[1] / 100)
        for one, _ in points
    ]
    if not objects:
        (x0, x1), (y0, y1) = ((min(axis), max(axis)) for axis in zip(*places, strict=True))
        corners = (max(x0 - 1, 0), max(y0 - 1, 0), min(x1 + 1, size[0]), min(y1 + 1, size[1]))
        objects["keypoints"] = Box(corners, ONE_CLASS, "the keypoints", {})
    owned = collections.defaultdict[object, dict[str, Point]](dict)
    for (one, name), (x, y) in zip(points, places, strict=True):
        around = [
            key
            for key, box in objects.items()
            if len(objects) == 1
            or (box.corners[0] <= x <= box.corners[2] and box.corners[1] <= y <= box.corners[3])
        ]
        owners = [one.parent] if one.parent in objects else around
        if len(owners) != 1 or name in owned[owners[0]]:
            raise Reject(
                "bad_keypoints",
                f"The keypoint {name!r} belongs to no single object. In Label Studio, drag it "
                "under its object's region.",
            )
        owned[owners[0]][name] = x, y
    for key, own in owned.items():
        values = (
            value for name in names for value in ((*own[name], 2) if name in own else (0, 0, 0))
        )
        objects[key] = objects[key]._replace(keypoints=tuple(values))
