"""The small squares that the model is shown: a whole picture, and the crop of each of its boxes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from shardwright.containers.fields import Fields, values_of
from shardwright.features.boxes import BoxesFeature
from shardwright.features.collection import Features
from shardwright.imaging import encode
from shardwright.imaging.geometry import Geometry, Region, Size, turned
from shardwright.imaging.picture import Picture
from shardwright.manifest.rows import CORNERS
from shardwright.runtime.dtypes import Array

Corners = tuple[float, float, float, float]
"""A box's left, top, right and bottom, as shares of the picture."""
_SMALLEST_BOX = 16  # A model sees nothing in fewer pixels.


class LabelledBox(NamedTuple):
    corners: Corners
    label: str


class View(NamedTuple):
    box: LabelledBox | None
    values: Array
    """Its pixels at first, and its embedding once the model has seen it."""
    is_new: bool = False
    """True if the model had to run on it."""


def boxes_in(features: Features, fields: Fields, name: Callable[[int], str]) -> list[LabelledBox]:
    found: list[LabelledBox] = []
    for key in features.having(BoxesFeature):
        corners = zip(*(values_of(fields, f"{key}/bbox/{one}") for one in CORNERS), strict=False)
        found += map(LabelledBox, corners, map(name, values_of(fields, f"{key}/class/label")))
    return found


def of(picture: Picture, boxes: list[LabelledBox], side: int) -> Iterator[View]:
    """A picture is squeezed and not cropped, since what is cut off may be what it shows."""
    yield View(None, _square(picture, side))
    whole, size = picture.cuttable(), turned(picture.size, picture.orientation)
    for box in boxes:
        left, top, right, bottom = region = region_of(box.corners, size)
        if min(right - left, bottom - top) >= _SMALLEST_BOX:
            yield View(box, _square(whole.part(region), side))


def region_of(corners: Corners, size: Size) -> Region:
    left, top, right, bottom = np.rint(np.clip(corners, 0, 1) * (size * 2)).astype(int).tolist()
    return left, top, right, bottom


def _square(picture: Picture, side: int) -> Array:
    geometry = Geometry.plan(picture.size, picture.orientation, f"{side}x{side}", upscale=True)
    return np.ascontiguousarray(encode.rgb_of(np.asarray(picture.render(geometry))))
