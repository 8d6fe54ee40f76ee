"""Decodes a sample with the readers' options, on the path that converting uses."""

import types
from typing import Any

import numpy as np
from PIL import Image

from shardwright.containers.fields import Fields
from shardwright.features.base import Values
from shardwright.features.protocols import Rendered
from shardwright.imaging.encode import damage_as_bad_record
from shardwright.imaging.geometry import Geometry
from shardwright.readers.changes import Axis, Changes, Options
from shardwright.runtime.dtypes import Array

_NONE = Options()


def _keep(a: Array, kept: Array) -> Array:
    return a[kept] if np.shape(a)[:1] == kept.shape else a


_OPS: Any = types.SimpleNamespace(
    minimum=np.minimum, maximum=np.maximum, round=np.rint, floor=np.floor, where=np.where,
    stack=np.stack, reshape=np.reshape, cast=np.asarray, gather=np.take, keep=_keep,
)  # fmt: skip


def decoded(changes: Changes, fields: Fields, chance: int) -> Any:
    """`chance` is a random integer."""
    features, options, key = changes.features, changes.options, changes.picture
    if options == _NONE:
        return features.decode(fields)
    values = _reshaped(changes, fields, chance) if changes.reshapes else features.decode(fields)
    if changes.scaling:
        mean, deviation = (np.array(part, np.float32) for part in changes.scaling)
        values[key] = (values[key].astype(np.float32) - mean) / deviation
    for label in values.keys() & changes.index_labels if options.multi_hot else ():
        values[label] = np.isin(np.arange(changes.classes), values[label]).astype(np.float32)
    for plane in (key, *changes.masks) if options.channels_first else ():
        values[plane] = np.ascontiguousarray(np.moveaxis(np.atleast_3d(values[plane]), -1, 0))
    return changes.paired(values)


def _reshaped(changes: Changes, fields: Fields, chance: int) -> Values:
    features, key = changes.features, changes.picture
    image = features.having(Rendered).get(key)
    values = features.decode(fields, but=key if image else None)
    picture = image.stored_picture(key, fields) if image else None
    if image and not picture:
        values |= features[key].decode(key, fields)
    width, height = picture.size if picture else values[key].shape[1::-1]
    axes = changes.axes(_OPS, float(height), float(width), chance // 2 % 2**20 / 2**20)
    geometry, flipped = _geometry(*axes), changes.options.flip and chance % 2 == 1

    def mirrored(plane: Array) -> Array:
        return np.ascontiguousarray(plane[:, ::-1] if flipped else plane)

    if picture:
        with damage_as_bad_record():
            pixels = picture.render(geometry, "bilinear")
        if pixels.shape[2] == 4:  # Pillow drops the fourth byte several times quicker than NumPy.
            held = Image.frombuffer("RGBX", geometry.canvas, pixels, "raw", "RGBX", 0, 1)
            held = held.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else held
            values[key] = np.frombuffer(bytearray(held.tobytes("raw", "RGB")), np.uint8).reshape(
                *pixels.shape[:2], 3
            )
        else:
            values[key] = mirrored(pixels.copy())
    else:
        values[key] = mirrored(_bands(values[key], geometry, is_resized=bool(changes.resize)))
    for mask, padding in changes.masks.items():
        values[mask] = mirrored(_classes(values[mask], geometry, padding))
    for stack in changes.mask_stacks:
        masks = [mirrored(_classes(mask, geometry, 0)) for mask in values[stack]]
        values[stack] = np.array(masks, np.uint8).reshape(-1, *geometry.canvas[::-1])
    return values | changes.moved_objects(_OPS, values, axes, flipped)


def _geometry(down: Axis, across: Axis) -> Geometry:
    size, start, window, scaled, canvas = (
        (int(x), int(y)) for x, y in zip(across, down, strict=True)
    )
    return Geometry(1, size, window, scaled, canvas, start)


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
    """Of any type and depth."""
    columns, rows = (
        (start + (np.arange(scaled) + 0.5) * window / scaled).astype(int)
        for start, window, scaled in zip(
            geometry.crop[:2], geometry.window, geometry.scaled, strict=True
        )
    )
    return geometry.pad(mask[rows][:, columns], padding)
