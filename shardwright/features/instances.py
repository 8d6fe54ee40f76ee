"""Boxes with a mask and keypoints each, under the keys of TensorFlow's Object Detection API."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardwright.containers.fields import Fields, blobs, floats, ints, values_of
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Values
from shardwright.features.boxes import BoxesFeature, describe
from shardwright.imaging import decode, encode, outlines
from shardwright.imaging.geometry import Geometry, turn_corners, turn_pixels, turned
from shardwright.imaging.resample import move_mask
from shardwright.manifest.columns import Columns
from shardwright.manifest.rows import Box
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile

Point = tuple[float, float, int]

_EACH_KEYPOINT = "for each keypoint"
_ABSENT: Point = (0.0, 0.0, 0)


class InstancesFeature(BoxesFeature, tag="instances", frozen=True, kw_only=True):
    masks: bool | None = None
    """Unless it is set, only a source of nothing but poses has none."""
    keypoints: list[str] | None = None
    """The names of the keypoints, in the source's order."""
    flip_idx: list[int] | None = None
    """The number of the keypoint that each one becomes in a mirror, as in YOLO."""

    def __post_init__(self) -> None:
        order, count = self.flip_idx or [], len(self.keypoints or self.flip_idx or ())
        if order and sorted(order) != list(range(count)):
            raise ValueError(
                "`flip_idx` must name, for each keypoint, its partner or itself, from 0"
            )

    def uses_outlines(self) -> bool:
        return True

    def bind(self, columns: Columns) -> Self:
        names = list(columns.keypoints) if self.keypoints is None else self.keypoints
        offered = "mask" in (columns.box_attributes or ()) or not names
        masks = offered if self.masks is None else self.masks
        flip_idx = self.flip_idx or list(columns.flip_idx) or None
        if flip_idx and len(flip_idx) != len(names):
            raise UsageError(f"`flip_idx` has {len(flip_idx)} entries for {len(names)} keypoints.")
        return super().bind(columns).replace(masks=masks, keypoints=names, flip_idx=flip_idx)

    def schema(self, key: str) -> dict[str, FieldSpec]:
        own = {"mask": FieldSpec("bytes", None, 0, "a mask for each box")} if self.masks else {}
        if self.keypoints:
            own |= {
                "keypoint/x": FieldSpec("float", None, 0, _EACH_KEYPOINT),
                "keypoint/y": FieldSpec("float", None, 0, _EACH_KEYPOINT),
                "keypoint/visibility": FieldSpec("int64", None, 0, _EACH_KEYPOINT),
                "keypoint/text": FieldSpec("bytes", None, 0, _EACH_KEYPOINT),
                "keypoint/num": FieldSpec("int64", None, 0, "for each box"),
            }
        return super().schema(key) | {f"{key}/{name}": spec for name, spec in own.items()}

    def merged_with(self, key: str, other: Feature) -> Self | None:
        has_same_points = getattr(other, "keypoints", None) == self.keypoints
        return super().merged_with(key, other) if has_same_points else None

    def _values_a_box(self, spec: FieldSpec) -> int:
        return len(self.keypoints or ()) if spec.meaning == _EACH_KEYPOINT else 1

    def _shapes(self, key: str, kept: list[Box], loaded: LoadedRow, geometry: Geometry) -> Fields:
        annotation = loaded.row.annotation
        assert annotation
        turn = geometry.annotation_turn(annotation.size, self.frame, "annotation")
        size, fields = turned(geometry.upright, turn), Fields()
        if self.masks:
            loaded.once((key, "room"), lambda: decode.admit(size, loaded.max_pixels, 4))
            drawn = (outlines.draw(box, size, annotation.fractions) for box in kept)
            fields |= _mask_field(key, (turn_pixels(mask, turn) for mask in drawn), geometry)
        for box in kept:
            if bool(box.outlines) != self.masks:
                reason = "box_without_mask" if self.masks else "mask_not_stored"
                loaded.adjustments.append((reason, describe(box)))
        if self.keypoints:
            unit = (1, 1) if annotation.fractions else size
            points = [self._upright(box, unit, turn, loaded) for box in kept]
            fields |= self._point_fields(key, points, geometry)
        return fields

    def _upright(
        self, box: Box, unit: tuple[int, int], turn: int, loaded: LoadedRow
    ) -> list[Point]:
        count, points = len(self.keypoints or ()), list[Point]()
        if len(box.keypoints) not in (0, 3 * count) or not {*box.keypoints[2::3]} <= {0, 1, 2}:
            detail = f"{box.place} needs an x, a y and 0, 1 or 2 for each of {count} keypoints."
            raise Reject("bad_keypoints", detail)
        for x, y, visibility in np.reshape(box.keypoints, (-1, 3)).tolist():
            x, y = x / unit[0], y / unit[1]
            inside = 0 <= x <= 1 and 0 <= y <= 1
            if visibility and not inside:
                loaded.adjustments.append(("keypoint_outside", describe(box)))
            x, y, _, _ = turn_corners((x, y, x, y), turn)
            points.append((x, y, int(visibility)) if inside else _ABSENT)
        return points or [_ABSENT] * count

    def _point_fields(self, key: str, objects: list[list[Point]], geometry: Geometry) -> Fields:
        def moved(x: float, y: float, visibility: float) -> Point:
            place = geometry.move_point(x, y) if visibility else None
            return (*place, int(visibility)) if place else _ABSENT

        objects = [[moved(*point) for point in points] for points in objects]
        flat = [point for points in objects for point in points]
        return {
            f"{key}/keypoint/x": floats(x for x, _, _ in flat),
            f"{key}/keypoint/y": floats(y for _, y, _ in flat),
            f"{key}/keypoint/visibility": ints(visibility for _, _, visibility in flat),
            f"{key}/keypoint/text": blobs(*(self.keypoints or []) * len(objects)),
            f"{key}/keypoint/num": ints(sum(v > 0 for _, _, v in points) for points in objects),
        }

    def _moved_shapes(self, key: str, kept: list[int], stored: Fields, to: Geometry) -> Fields:
        fields = Fields()
        if self.masks:
            fields |= _mask_field(key, (mask_of(stored[f"{key}/mask"].values[i]) for i in kept), to)
        if self.keypoints:
            points = self._points(key, stored)[kept][..., [1, 0, 2]]
            fields |= self._point_fields(key, points.tolist(), to)
        return fields

    def _points(self, key: str, fields: Fields) -> Array:
        lists = [values_of(fields, f"{key}/keypoint/{name}") for name in ("y", "x", "visibility")]
        try:
            return np.array(lists, np.float32).T.reshape(-1, len(self.keypoints or ()), 3)
        except ValueError:
            raise BadRecord("the keypoints' lists differ in length", "bad_boxes") from None

    def decode(self, key: str, fields: Fields) -> Values:
        """Masks become N x H x W. Keypoints are added as N x K x 3: y, x and visibility."""
        values = super().decode(key, fields)
        if self.masks:
            masks = [mask_of(data) for data in values_of(fields, f"{key}/mask")]
            if len({mask.shape for mask in masks}) > 1:
                raise BadRecord("the masks differ in size", "wrong_size")
            sides = [next(iter(values_of(fields, name)), 0) for name in _size_keys(key)]
            values[f"{key}/mask"] = np.stack(masks) if masks else np.zeros((0, *sides), np.uint8)
        return values | ({f"{key}/keypoints": self._points(key, fields)} if self.keypoints else {})

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        values = super().decode_tf(key, parsed, tf)
        if self.masks:
            files = parsed[f"{key}/mask"]
            sides = [tf.cast(parsed.get(name, 0), tf.int32) for name in _size_keys(key)]
            masks = tf.cond(
                tf.size(files) > 0,
                lambda: tf.map_fn(
                    lambda data: tf.io.decode_png(data, 1)[..., 0],
                    files,
                    fn_output_signature=tf.uint8,
                ),
                lambda: tf.zeros([0, *sides], tf.uint8),
            )
            values[f"{key}/mask"] = tf.ensure_shape(masks, [None] * 3)
        if self.keypoints:
            lists = (parsed[f"{key}/keypoint/{name}"] for name in ("y", "x", "visibility"))
            points = tf.stack([tf.cast(one, tf.float32) for one in lists], axis=1)
            values[f"{key}/keypoints"] = tf.reshape(points, [-1, len(self.keypoints), 3])
        return values

    def check(self, key: str, fields: Fields, review: Review) -> None:
        super().check(key, fields, review)
        for mask in map(mask_of, values_of(fields, f"{key}/mask")):
            if review.size not in (None, mask.shape[::-1]):
                raise BadRecord("a mask and the image differ in size", "wrong_size")
            if mask.max() > 1:
                raise BadRecord("a mask holds values other than 0 and 1", "bad_mask")
        if self.keypoints:
            points = self._points(key, fields)
            places, visibility = points[..., :2], points[..., 2]
            if not (((places >= 0) & (places <= 1)).all() and np.isin(visibility, (0, 1, 2)).all()):
                raise BadRecord("a keypoint's place or visibility is out of range", "bad_keypoints")
            if (visibility > 0).sum(1).tolist() != values_of(fields, f"{key}/keypoint/num"):
                raise BadRecord("keypoint/num does not count the keypoints", "bad_keypoints")

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        super().draw(key, values, tile)
        if len(masks := values.get(f"{key}/mask", ())):
            layer = np.zeros(masks.shape[1:], np.uint8)
            for at, mask in enumerate(masks):
                layer[mask > 0] = at % 255 + 1
            tile.add_mask(layer)
        tile.points += [p for points in values.get(f"{key}/keypoints", ()) for p in points if p[2]]


def _size_keys(key: str) -> list[str]:
    return [f"{key.rpartition('/')[0]}/{side}".lstrip("/") for side in ("height", "width")]


def _mask_field(key: str, upright: Iterable[Array], geometry: Geometry) -> Fields:
    moved = (move_mask(mask.astype(np.uint8), geometry, 0) for mask in upright)
    return {f"{key}/mask": blobs(*(encode.to_file(mask, "png") for mask in moved))}


def mask_of(data: bytes) -> Array:
    try:
        image = decode.open_image(data, limits.STORED_PIXELS)
        with decode.decoding():
            pixels = np.asarray(image)
    except Reject as reject:
        raise BadRecord(f"a mask does not decode: {reject.detail}", "bad_mask") from reject
    if (image.format, image.mode) != ("PNG", "L"):
        raise BadRecord("a mask is not a grey PNG", "bad_mask")
    return pixels
