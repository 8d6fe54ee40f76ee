"""labelme's JSON: a file for each image. A shape with an area gives the box around it."""

import collections
import math

import msgspec

from shardwright.errors import Reject
from shardwright.manifest.rows import IGNORED, Annotation, Box, Outline, Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export
from shardwright.sources.table import Source, Table

_CIRCLE_CORNERS = 64
_AREAS = ("rectangle", "polygon", "circle", "oriented_rectangle", "mask")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | None = None
    mask: str | None = None

    def corners(self) -> list[tuple[float, float]]:
        if self.shape_type == "circle":
            (x, y), radius = self.points[0], math.dist(*self.points)
            turns = [step * math.tau / _CIRCLE_CORNERS for step in range(_CIRCLE_CORNERS)]
            return [(x + radius * math.cos(turn), y + radius * math.sin(turn)) for turn in turns]
        if self.shape_type in ("rectangle", "mask") and len(self.points) == 2:
            xs, ys = zip(*self.points, strict=True)
            last = self.shape_type == "mask"  # Its second point is its last pixel.
            left, top, right, bottom = min(xs), min(ys), max(xs) + last, max(ys) + last
            return [(left, top), (right, top), (right, bottom), (left, bottom)]
        return self.points

    def outline(self) -> Outline:
        if self.shape_type != "mask":
            return Outline.of_polygon(self.corners())
        (left, top), _, (right, bottom), _ = self.corners()
        window = (int(left), int(top), int(right - left), int(bottom - top))
        return Outline("png", (self.mask or "").encode(), window)


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_width: int | None = None
    image_height: int | None = None
    flags: dict[str, object] | None = None


def _claims(name: str, head: bytes) -> bool:
    keys = b'"shapes"' in head and (b'"imagePath"' in head or b'"points"' in head)
    return name.lower().endswith(".json") and head.startswith(b"{") and keys


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "labelme", "labelme")
    names = found.claimed(".json", _claims, per_image=True)
    splits = found.splits_of(names)

    def row(name: str) -> Row:
        cells = {"image": "", "split": splits[name]}
        try:
            file = msgspec.json.decode(found.read(name), type=_File, strict=False)
            cells["image"] = found.image_beside(name, file.image_path)
            boxes = _boxes(file, found)
        except (msgspec.MsgspecError, ValueError, TypeError, IndexError, OverflowError) as error:
            return Row(name, cells, Reject("bad_annotation", f"{error}. Correct it."))
        except Reject as reject:
            return Row(name, cells, reject)
        width, height = file.image_width, file.image_height
        return Row(
            name, cells, None, Annotation(boxes, (width, height) if width and height else None)
        )

    return found.table(found.each(row, names), export.FOLDERS if any(splits.values()) else "")


def _boxes(file: _File, found: export.ExportFolder) -> list[Box]:
    """Shapes of one label and group are one object."""
    objects: dict[tuple[str, str], list[_Shape]] = collections.defaultdict(list)
    if any((file.flags or {}).values()):
        found.note("fields_unused", "image(s) have flags, which were not used")
    for number, shape in enumerate(file.shapes, 1):
        if (kind := shape.shape_type or "polygon") not in _AREAS:
            found.note("shapes_unused", f"shape(s) of the kind {kind[:40]!a} were not used")
            continue
        if shape.label == IGNORED and found.recipe.features.in_role("boxes"):
            found.note(
                "shapes_unused", f"shape(s) are marked {IGNORED}, and were not stored as objects"
            )
            continue
        place = f"shape {number}" if shape.group_id is None else f"group {shape.group_id}"
        objects[shape.label, place].append(shape)
    boxes = []
    for key, shapes in objects.items():
        box = export.box_around((point for shape in shapes for point in shape.corners()), *key)
        drawn = (shape for shape in shapes if found.keeps_shapes or shape.shape_type != "rectangle")
        boxes.append(found.shaped(box, [shape.outline() for shape in drawn]))
    return boxes


LAYOUT = export.layout(_read, _claims, per_image=True)
