"""Labelled boxes, under the keys of TensorFlow's Object Detection API."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from shardwright.containers.fields import (
    Field,
    Fields,
    Kind,
    as_text,
    blobs,
    floats,
    ints,
    values_of,
)
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role, Values
from shardwright.imaging.geometry import Corners, Geometry, turn_corners, turned
from shardwright.manifest.columns import Columns
from shardwright.manifest.rows import CORNERS, Box, BoxAttribute, Row

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile

ATTRIBUTES: dict[BoxAttribute, Kind] = {
    "difficult": "int64",
    "truncated": "int64",
    "view": "bytes",
    "is_crowd": "int64",
    "area": "float",
    "occluded": "int64",
    "group": "int64",
}
_EMPTY: dict[Kind, Any] = {"int64": 0, "float": 0.0, "bytes": b""}


class BoxesFeature(Feature, tag="boxes", frozen=True, kw_only=True):
    role: ClassVar[Role] = "boxes"
    needs_geometry = True

    label: str | None = None
    """The label column of a table that has a row for each box."""
    units: Literal["auto", "pixels", "fractions"] = "auto"
    frame: Literal["upright", "stored"] = "upright"
    attributes: list[BoxAttribute] | None = None
    one_class: bool = False
    """Every box is an "object", whatever the source calls it."""
    clip: bool = False
    """Boxes are meant to pass the image's edge, so that is no sign of their being misread."""

    def bind(self, columns: Columns) -> Self:
        if columns.box_attributes is None:
            raise UsageError(
                f"{columns.source} holds no boxes. Give an annotation tool's export, COCO JSON, "
                "or a CSV with a row for each box."
            )
        offered = [name for name in ATTRIBUTES if name in columns.box_attributes]
        wanted = offered if self.attributes is None else self.attributes
        return self.replace(attributes=[name for name in wanted if name in offered])

    def label_names(self, row: Row) -> list[str]:
        boxes = row.annotation.boxes if row.annotation else []
        return list(dict.fromkeys(box.label for box in boxes))

    def table_settings(self) -> tuple[str | None, str, bool]:
        return self.label, self.units, self.one_class

    def _upright_boxes(self, loaded: LoadedRow, geometry: Geometry) -> list[tuple[Box, Corners]]:
        annotation = loaded.row.annotation
        assert annotation
        turn = geometry.annotation_turn(annotation.size, self.frame, "annotation")
        width, height = (1, 1) if annotation.fractions else turned(geometry.upright, turn)
        if not loaded.row.first_unit:
            loaded.observed.boxes += len(annotation.boxes)
        found = ((box, _inside(box, width, height, loaded)) for box in annotation.boxes)
        return [(box, turn_corners(inside, turn)) for box, inside in found if inside]

    def _kept(
        self, key: str, loaded: LoadedRow, geometry: Geometry
    ) -> list[tuple[Box, Corners, float]]:
        """Returns the boxes that stay, each with its new corners and the factor of its area."""
        boxes, kept = loaded.once(key, lambda: self._upright_boxes(loaded, geometry)), []
        if loaded.tile and boxes:  # There may be thousands, of which few are near.
            edges = loaded.once(
                (key, "edges"), lambda: np.array([c for _, c in boxes]) * (geometry.upright * 2)
            )
            near = (edges[:, :2] < loaded.tile[2:]).all(1) & (edges[:, 2:] > loaded.tile[:2]).all(1)
            boxes = [boxes[at] for at in np.flatnonzero(near)]
        for box, upright in boxes:
            if moved := geometry.move(upright):
                kept.append((box, moved, _area_factor(upright, moved, geometry)))
            elif not loaded.tile:
                loaded.adjustments.append(("box_cropped_away", describe(box)))
        return kept

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        assert geometry
        return not self._kept(key, loaded, geometry)

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert geometry
        kept = self._kept(key, loaded, geometry)
        fields = _corner_fields(key, [moved for _, moved, _ in kept])
        fields[f"{key}/class/label"] = ints(loaded.number(box.label) for box, _, _ in kept)
        fields[f"{key}/class/text"] = blobs(*(loaded.name(box.label) for box, _, _ in kept))
        for name in self.attributes or ():
            kind = ATTRIBUTES[name]
            values = [
                value * factor if name == "area" else value
                for box, _, factor in kept
                for value in [box.attributes.get(name, _EMPTY[kind])]
            ]
            fields[f"{key}/{name}"] = blobs(*values) if kind == "bytes" else Field(kind, values)
        return fields | self._shapes(key, [box for box, _, _ in kept], loaded, geometry)

    def merged_with(self, key: str, other: Feature) -> Self | None:
        if not isinstance(other, BoxesFeature):
            return None
        if self.attributes == other.attributes:
            return self if self.schema(key) == other.schema(key) else None
        both = {*(self.attributes or ()), *(other.attributes or ())}
        attributes = [name for name in ATTRIBUTES if name in both]
        ours, theirs = self.replace(attributes=attributes), other.replace(attributes=attributes)
        return ours if ours.schema(key) == theirs.schema(key) else None

    def empty_values(self, key: str, fields: Fields) -> Fields:
        count = len(values_of(fields, f"{key}/bbox/xmin"))
        kinds = {f"{key}/{name}": ATTRIBUTES[name] for name in self.attributes or ()}
        absent = (name for name in kinds if name not in fields)
        return {name: Field(kinds[name], [_EMPTY[kinds[name]]] * count) for name in absent}

    def renumber(self, key: str, loaded: LoadedRow, labels: Mapping[int, str]) -> Fields:
        names = [labels[number] for number in values_of(loaded.stored, f"{key}/class/label")]
        if not names:
            return {}
        return {
            f"{key}/class/label": ints(map(loaded.number, names)),
            f"{key}/class/text": blobs(*map(loaded.name, names)),
        }

    def _shapes(self, key: str, kept: list[Box], loaded: LoadedRow, geometry: Geometry) -> Fields:
        return {}

    def _moved_shapes(self, key: str, kept: list[int], stored: Fields, to: Geometry) -> Fields:
        shapes = (f"{key}/mask", f"{key}/keypoint")
        if stuck := [
            name for name, held in stored.items() if name.startswith(shapes) and held.values
        ]:
            raise UsageError(
                f"The records hold {stuck[0]}, which cannot be resized with the image."
            )
        return {}

    def transcode(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Fields:
        boxes = corners_in(key, loaded.stored)
        if geometry.keeps_size or not boxes:
            return {}
        lists = {k: f for k, f in loaded.stored.items() if k.startswith(f"{key}/") and f.values}
        moved = {i: corners for i, box in enumerate(boxes) if (corners := geometry.move(box))}
        if gone := len(boxes) - len(moved):
            loaded.adjustments.append(("box_cropped_away", f"{gone} of {len(boxes)} boxes"))
        fields = {
            name: Field(held.kind, [held.values[i] for i in moved])
            for name, held in lists.items()
            if len(held.values) == len(boxes)
        }
        if area := fields.get(f"{key}/area"):
            factors = (_area_factor(boxes[i], corners, geometry) for i, corners in moved.items())
            fields[f"{key}/area"] = floats(a * f for a, f in zip(area.values, factors, strict=True))
        fields |= self._moved_shapes(key, list(moved), loaded.stored, geometry)
        return fields | _corner_fields(key, list(moved.values()))

    def schema(self, key: str) -> dict[str, FieldSpec]:
        kinds: dict[str, Kind] = {f"bbox/{corner}": "float" for corner in CORNERS}
        kinds |= {"class/label": "int64", "class/text": "bytes"}
        kinds |= {name: ATTRIBUTES[name] for name in self.attributes or ()}
        return {f"{key}/{n}": FieldSpec(kind, None, 0, "for each box") for n, kind in kinds.items()}

    def decode(self, key: str, fields: Fields) -> Values:
        """Adds one N x 4 array in TensorFlow's order: ymin, xmin, ymax, xmax."""
        boxes = np.array(corners_in(key, fields), np.float32).reshape(-1, 4)
        return {f"{key}/bbox": boxes[:, [1, 0, 3, 2]]}

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        columns = [parsed[f"{key}/bbox/{CORNERS[i]}"] for i in (1, 0, 3, 2)]
        return {f"{key}/bbox": tf.stack(columns, axis=1)}

    def label_numbers(self, key: str, fields: Fields) -> list[int]:
        return list(dict.fromkeys(values_of(fields, f"{key}/class/label")))

    def check(self, key: str, fields: Fields, review: Review) -> None:
        boxes = corners_in(key, fields)
        ours = self.attributes is not None
        for name, spec in self.schema(key).items():
            count = len(values_of(fields, name))
            if count != len(boxes) * self._values_a_box(spec) and (count or ours):
                raise BadRecord(f"{name} has {count} values for {len(boxes)} boxes", "bad_boxes")
        for x0, y0, x1, y1 in boxes:
            if not (0 <= x0 <= x1 <= 1 and 0 <= y0 <= y1 <= 1):
                corners = f"({x0:g}, {y0:g}) to ({x1:g}, {y1:g})"
                raise BadRecord(f"the box {corners} is reversed or outside 0 to 1", "bad_boxes")
        numbers = values_of(fields, f"{key}/class/label")
        for number in numbers:
            review.require_label(number)
        texts = values_of(fields, f"{key}/class/text")
        for name in class_names(numbers, texts, review.vocabulary.names):
            review.tallies["boxes", name] += 1

    def _values_a_box(self, spec: FieldSpec) -> int:
        return 1

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        numbers, texts = (values[f"{key}/class/{name}"].tolist() for name in ("label", "text"))
        names = iter(class_names(numbers, texts, tile.vocabulary.names))
        for y0, x0, y1, x1 in values[f"{key}/bbox"].tolist():
            tile.add_box((x0, y0, x1, y1), next(names, ""))


def class_names(numbers: list[int], texts: list[bytes], known: dict[int, str]) -> list[str]:
    """Returns each box's class by the vocabulary or, where that has only numbers, by its text."""
    if texts and all(known.get(number, str(number)) == str(number) for number in numbers):
        return [as_text(text) for text in texts]
    return [known.get(number, str(number)) for number in numbers]


def checked_attributes(given: Mapping[str, object]) -> dict[BoxAttribute, Any]:
    """Returns the known attributes as their types. It raises ValueError for one that is not."""
    types = {"int64": int, "float": float, "bytes": str}
    return {
        name: msgspec.convert(given[name], types[kind], strict=False)
        for name, kind in ATTRIBUTES.items()
        if given.get(name) not in (None, "")
    }


def describe(box: Box) -> str:
    return "{} ({}): {:g}, {:g} to {:g}, {:g}".format(box.place, box.label, *box.corners)


def _inside(box: Box, width: int, height: int, loaded: LoadedRow) -> Corners | None:
    """The box in fractions, clipped to the image. None if it has no area."""
    x0, y0, x1, y1 = box.corners
    if not all(map(math.isfinite, box.corners)) or x0 > x1 or y0 > y1:
        raise Reject(
            "bad_box",
            f"{describe(box)} has a minimum that is greater than its maximum, or a number that is "
            "not finite. Correct it.",
        )
    if x0 == x1 or y0 == y1:
        loaded.adjustments.append(("box_without_area", describe(box)))
        return None
    if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
        raise Reject("bad_box", f"{describe(box)} lies wholly outside the image. Correct it.")
    # A box can pass the edge by a rounding error, which is not worth listing.
    if max(-x0 / width, -y0 / height, x1 / width - 1, y1 / height - 1) > 1e-5:
        loaded.adjustments.append(("box_clipped", describe(box)))
    return max(0, x0) / width, max(0, y0) / height, min(1, x1 / width), min(1, y1 / height)


def _area_factor(before: Corners, after: Corners, geometry: Geometry) -> float:
    def pixels(corners: Corners, size: tuple[int, int]) -> float:
        return (corners[2] - corners[0]) * (corners[3] - corners[1]) * size[0] * size[1]

    return pixels(after, geometry.canvas) / pixels(before, geometry.upright)


def _corner_fields(key: str, boxes: list[Corners]) -> Fields:
    return {f"{key}/bbox/{name}": floats(box[i] for box in boxes) for i, name in enumerate(CORNERS)}


def corners_in(key: str, fields: Fields) -> list[Corners]:
    x0, y0, x1, y1 = (values_of(fields, f"{key}/bbox/{corner}") for corner in CORNERS)
    try:
        return list(zip(x0, y0, x1, y1, strict=True))
    except ValueError:
        raise BadRecord("the four corner lists differ in length", "bad_boxes") from None
