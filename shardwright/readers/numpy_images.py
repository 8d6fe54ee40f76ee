"""Decodes a sample with the readers' options, on the path that converting uses."""

import math
import types
from typing import Any

import numpy as np
from PIL import Image

from shardwright.containers.fields import Fields
from shardwright.features.base import Values
from shardwright.features.image import ImageFeature
from shardwright.imaging.encode import damage_as_bad_record
from shardwright.imaging.geometry import Geometry
from shardwright.imaging.picture import Picture
from shardwright.readers.augmentation import CAPTION_BITS, Augmentation, Axis
from shardwright.runtime.dtypes import Array


def _keep(a: Array, kept: Array) -> Array:
    return a[kept] if np.shape(a)[:1] == kept.shape else a


_OPS: Any = types.SimpleNamespace(
    minimum=np.minimum, maximum=np.maximum, round=np.rint, floor=np.floor, where=np.where,
    stack=np.stack, reshape=np.reshape, cast=np.asarray, gather=np.take, keep=_keep,
)  # fmt: skip
# For single numbers, Python's own functions are many times quicker than NumPy's.
_SCALAR_OPS: Any = types.SimpleNamespace(minimum=min, maximum=max, round=round, floor=math.floor)


def decoded(changes: Augmentation, fields: Fields, chance: int) -> Any:
    """`chance` is a random integer."""
    features, options = changes.features, changes.options
    if changes.changes_nothing:
        return features.decode(fields)
    values = _reshaped(changes, fields, chance) if changes.reshapes else features.decode(fields)
    for key, scaling in changes.scalings.items():
        mean, deviation = (np.array(part, np.float32) for part in scaling)
        values[key] = (values[key].astype(np.float32) - mean) / deviation
    for label in values.keys() & changes.index_labels if options.multi_hot else ():
        values[label] = np.isin(np.arange(changes.classes), values[label]).astype(np.float32)
    for plane in (*changes.pictures, *changes.masks) if options.channels_first else ():
        values[plane] = np.ascontiguousarray(np.moveaxis(np.atleast_3d(values[plane]), -1, 0))
    if key := changes.drawn_caption:
        captions = values[key].tolist() or [b""]
        values[key] = captions[(chance >> CAPTION_BITS) % len(captions)]
    return changes.paired(values)


def _reshaped(changes: Augmentation, fields: Fields, chance: int) -> Values:
    features, place = changes.features, chance // 2 % 2**20 / 2**20
    flipped, images = changes.options.flip and chance % 2 == 1, features.having(ImageFeature)
    values, first = features.decode(fields, but=images), None
    for key in changes.pictures:
        picture = images[key].stored_picture(key, fields) if key in images else None
        if key in images and not picture:
            values |= features[key].decode(key, fields)
        width, height = map(float, picture.size if picture else values[key].shape[1::-1])
        if first is None:
            axes = first = changes.axes(_SCALAR_OPS, height, width, place)
        elif key == changes.target:
            axes = changes.axes_of_target(first)
        else:
            axes = changes.axes_beside(_OPS, first, height, width, place)
        if picture:
            values[key] = _rendered(picture, _geometry(*axes), flipped)
        elif key in changes.measurements:
            values[key] = _mirrored(_classes(values[key], _geometry(*axes), 0), flipped)
        else:
            bands = _bands(values[key], _geometry(*axes), is_resized=bool(changes.resize))
            values[key] = _mirrored(bands, flipped)
    assert first
    if changes.masks or changes.mask_stacks:
        values |= _moved_masks(changes, values, _geometry(*first), flipped)
    return values | changes.moved_objects(_OPS, values, first, flipped)


def _mirrored(plane: Array, flipped: bool) -> Array:
    return np.ascontiguousarray(plane[:, ::-1] if flipped else plane)


def _rendered(picture: Picture, geometry: Geometry, flipped: bool) -> Array:
    with damage_as_bad_record():
        pixels = picture.render(geometry, "bilinear")
    if pixels.shape[2] != 4:
        return _mirrored(pixels.copy(), flipped)
    # Pillow drops the fourth byte several times quicker than NumPy.
    held = Image.frombuffer("RGBX", geometry.canvas, pixels, "raw", "RGBX", 0, 1)
    held = held.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else held
    packed = np.frombuffer(bytearray(held.tobytes("raw", "RGB")), np.uint8)
    return packed.reshape(*pixels.shape[:2], 3)


def _moved_masks(
    changes: Augmentation, values: Values, geometry: Geometry, flipped: bool
) -> Values:
    moved = {
        key: _mirrored(_classes(values[key], geometry, padding), flipped)
        for key, padding in changes.masks.items()
    }
    for stack in changes.mask_stacks:
        masks = [_mirrored(_classes(mask, geometry, 0), flipped) for mask in values[stack]]
        moved[stack] = np.array(masks, np.uint8).reshape(-1, *geometry.canvas[::-1])
    return moved


def _geometry(down: Axis, across: Axis) -> Geometry:
    size, start, window, scaled, canvas, offset = (
        (int(x), int(y)) for x, y in zip(across, down, strict=True)
    )
    return Geometry(1, size, window, scaled, canvas, start, margin=offset)


def _bands(values: Array, geometry: Geometry, *, is_resized: bool) -> Array:
    left, top, right, bottom = map(int, geometry.crop)
    values = values[top:bottom, left:right]
    if not is_resized:
        return values
    bands = (
        Image.fromarray(band)
        for band in np.moveaxis(np.atleast_3d(values).astype(np.float32), 2, 0)
    )
    scaled = np.dstack(
        [np.asarray(band.resize(geometry.scaled, Image.Resampling.BILINEAR)) for band in bands]
    )
    return geometry.pad(scaled.reshape(*scaled.shape[:2], *values.shape[2:]), 0)


def _classes(mask: Array, geometry: Geometry, padding: int) -> Array:
    """Crops, resizes and pads a mask of any type and depth, without mixing its values."""
    columns, rows = (
        (start + (np.arange(scaled) + 0.5) * window / scaled).astype(int)
        for start, window, scaled in zip(
            geometry.crop[:2], geometry.window, geometry.scaled, strict=True
        )
    )
    return geometry.pad(mask[rows][:, columns], padding)
