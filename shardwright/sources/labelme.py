"""labelme's JSON: a file for each image. A shape with an area gives the box around it."""

import collections
import math

import msgspec

from shardwright.errors import Reject
from shardwright.manifest.rows import Annotation, Box, Row
from shardwright.manifest.split_names import split_of_folder
from shardwright.recipe.model import Recipe
from shardwright.sources import export
from shardwright.sources.table import Source, Table

_AREAS = ("rectangle", "polygon", "circle", "oriented_rectangle", "mask")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | None = None

    def outline(self) -> list[tuple[float, float]]:
        if self.shape_type != "circle":
            return self.points
        (x, y), radius = self.points[0], math.dist(*self.points)
        return [(x - radius, y - radius), (x + radius, y + radius)]


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_width: int | None = None
    image_height: int | None = None


def _claims(name: str, head: bytes) -> bool:
    keys = b'"shapes"' in head and (b'"imagePath"' in head or b'"points"' in head)
    return name.lower().endswith(".json") and head.startswith(b"{") and keys


def _read(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    found = export.Export(source.location, "labelme")
    beside = {image.rpartition(".")[0] for image in found.images}
    # A damaged file beside an image is a row to reject, and not some other file.
    names = found.claimed(".json", _claims, beside)

    def row(name: str) -> Row:
        cells = {"image": "", "split": split_of_folder(name)}
        try:
            file = msgspec.json.decode(found.read(name), type=_File, strict=False)
            cells["image"] = found.image_beside(name, file.image_path)
            boxes = _boxes(file, found)
        except (msgspec.MsgspecError, ValueError, TypeError, IndexError) as error:
            return Row(name, cells, Reject("bad_annotation", f"{error}. Correct it."))
        except Reject as reject:
            return Row(name, cells, reject)
        width, height = file.image_width, file.image_height
        return Row(
            name, cells, None, Annotation(boxes, (width, height) if width and height else None)
        )

    return found.table(found.each(row, names), any(map(split_of_folder, names)))


def _boxes(file: _File, found: export.Export) -> list[Box]:
    """Shapes of one label and group are one object."""
    objects: dict[tuple[str, str], list[tuple[float, float]]] = collections.defaultdict(list)
    for number, shape in enumerate(file.shapes, 1):
        kind = shape.shape_type or "polygon"
        if kind not in _AREAS:
            found.note(f"shape(s) of the kind {kind[:40]!a} were not used")
            continue
        if kind != "rectangle":
            found.note(f"shape(s) of the kind {kind!a} were stored as their boxes")
        place = f"shape {number}" if shape.group_id is None else f"group {shape.group_id}"
        objects[shape.label, place] += shape.outline()
    return [export.box_around(points, *key) for key, points in objects.items()]


LAYOUT = export.layout(_read, _claims)
