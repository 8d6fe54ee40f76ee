"""Maps each point of a source into the stored image. Pixels, boxes and masks all use it."""

import functools
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import Reject
from shardwright.imaging import buckets
from shardwright.runtime.dtypes import Array

Size = tuple[int, int]
Corners = tuple[float, float, float, float]
Region = tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels of the upright image."""

LONGEST_SIDE = 65_500
_OF_ONE_NUMBER = ("short", "long", "buckets")

# EXIF orientation: swap the axes, then mirror left to right, then top to bottom.
_TURNS = {
    1: (False, False, False), 2: (False, True, False), 3: (False, True, True),
    4: (False, False, True), 5: (True, False, False), 6: (True, True, False),
    7: (True, True, True), 8: (True, False, True),
}  # fmt: skip


class Resize(NamedTuple):
    mode: str
    width: int
    height: int

    @property
    def fixed_size(self) -> Size | None:
        return None if self.mode in _OF_ONE_NUMBER else (self.width, self.height)


@functools.cache
def parse_resize(text: str) -> Resize:
    found = re.fullmatch(
        r"(?:(short|long|crop|pad|buckets):)?(\d+)(?:[x×](\d+))?", text.strip().lower()
    )
    if found:
        mode, width, height = found[1], int(found[2]), int(found[3] or found[2])
        complete = (mode or found[3]) and not (mode in _OF_ONE_NUMBER and found[3])
        if complete and 0 < min(width, height) <= max(width, height) <= LONGEST_SIDE:
            return Resize(mode or "stretch", width, height)
    raise ValueError(
        f"resize {text!r} is not one of short:384, long:512, 331x331, crop:224, pad:512 or "
        f"buckets:1024, with sides from 1 to {LONGEST_SIDE:,}"
    )


def size_of_region(region: Region) -> Size:
    return region[2] - region[0], region[3] - region[1]


def cut_out(pixels: Array, region: Region) -> Array:
    return pixels[region[1] : region[3], region[0] : region[2]]


def turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if _TURNS[orientation][0] else size


def turn_pixels(pixels: Array, orientation: int) -> Array:
    swap, mirror, flip = _TURNS[orientation]
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return pixels[:: -1 if flip else 1, :: -1 if mirror else 1]


def turn_corners(corners: Corners, orientation: int) -> Corners:
    """Turns a box given in fractions of the file's pixel grid upright."""
    swap, mirror, flip = _TURNS[orientation]
    x0, y0, x1, y1 = corners
    if swap:
        x0, y0, x1, y1 = y0, x0, y1, x1
    if mirror:
        x0, x1 = 1 - x1, 1 - x0
    if flip:
        y0, y1 = 1 - y1, 1 - y0
    return x0, y0, x1, y1


@dataclass(frozen=True)
class Geometry:
    """The middle `window` of the `upright` image becomes `scaled`, in the middle of `canvas`."""

    orientation: int
    upright: Size
    window: tuple[float, float]
    scaled: Size
    canvas: Size
    corner: tuple[float, float] | None = None
    """The top left corner of a window that is not in the middle."""
    region: Region | None = None
    """The part that is cut out first. No pixel outside it has any effect."""
    margin: Size | None = None
    """The padding at the left and the top, where that is not half of all."""

    @classmethod
    @functools.lru_cache(256)
    def plan(cls, stored: Size, orientation: int, resize: str | None, upscale: bool) -> "Geometry":
        width, height = upright = turned(stored, orientation)
        if resize is None:
            return cls(orientation, upright, upright, upright, upright)
        mode, wide, high = parse_resize(resize)
        if mode == "buckets":
            mode, (wide, high) = "crop", buckets.nearest(upright, wide, upscale=upscale)
        target = (wide, high)
        if mode == "stretch":
            return cls(orientation, upright, upright, target, target)
        scale = (max if mode in ("short", "crop") else min)(wide / width, high / height)
        if mode == "crop":
            window = (min(width, wide / scale), min(height, high / scale))
            return cls(orientation, upright, window, target, target)
        if mode != "pad" and not upscale:
            scale = min(scale, 1)
        scaled = (max(1, round(width * scale)), max(1, round(height * scale)))
        return cls(orientation, upright, upright, scaled, target if mode == "pad" else scaled)

    def placed(self, region: Region, upright: Size, orientation: int) -> "Geometry":
        """Turns the geometry of a part into that of the image which it is cut from."""
        corner = (self.crop[0] + region[0], self.crop[1] + region[1])
        return replace(self, orientation=orientation, upright=upright, corner=corner, region=region)

    def in_steps(self, step: int) -> "Geometry":
        """Returns it with sizes and padding in multiples of `step`, as a fixed canvas must be."""
        width, height = (max(step, round(side / step) * step) for side in self.scaled)
        if self.scaled == self.canvas:
            return replace(self, scaled=(width, height), canvas=(width, height))
        left, top = ((self.canvas[0] - width) // 2, (self.canvas[1] - height) // 2)
        return replace(self, scaled=(width, height), margin=(left - left % step, top - top % step))

    def times(self, factor: Fraction, orientation: int) -> "Geometry":
        """Returns the geometry of a picture so many times as large that stays aligned with it."""

        def whole(values: Any) -> Any:
            return values and tuple(int(value * factor) for value in values)

        def real(values: Any) -> Any:
            return values and tuple(
                value * factor.numerator / factor.denominator for value in values
            )

        return Geometry(
            orientation, whole(self.upright), real(self.window), whole(self.scaled),
            whole(self.canvas), real(self.corner), whole(self.region), whole(self.offset),
        )  # fmt: skip

    @property
    def of_part(self) -> "Geometry":
        """The reverse of `placed`."""
        if not self.region:
            return self
        size = size_of_region(self.region)
        return Geometry(1, size, self.window, self.scaled, self.canvas, margin=self.margin)

    @property
    def share_cropped(self) -> float:
        width, height = self.of_part.upright
        return 1 - self.window[0] * self.window[1] / (width * height)

    @property
    def keeps_size(self) -> bool:
        return self.window == self.upright == self.scaled == self.canvas

    @property
    def offset(self) -> Size:
        if self.margin:
            return self.margin
        return (self.canvas[0] - self.scaled[0]) // 2, (self.canvas[1] - self.scaled[1]) // 2

    @property
    def crop(self) -> Corners:
        (width, height), (wide, high) = self.upright, self.window
        if self.corner:
            return *self.corner, self.corner[0] + wide, self.corner[1] + high
        return (width - wide) / 2, (height - high) / 2, (width + wide) / 2, (height + high) / 2

    def annotation_turn(self, size: Size | None, frame: str, what: str) -> int:
        """The turn that brings an annotation upright, judged by the size that it states."""
        stored = turned(self.upright, self.orientation)
        if size not in (None, self.upright, stored):
            raise Reject(
                "size_mismatch",
                "The {} is for {}x{}, but the image is {}x{}. Was one of them resized?".format(
                    what, *size or (), *self.upright
                ),
            )
        as_stored = size == stored if size and stored != self.upright else frame == "stored"
        return self.orientation if as_stored else 1

    def move(self, corners: Corners) -> Corners | None:
        """Maps fractions of the upright source to those of the result, or None if cropped away."""
        x0, x1 = (self._along(0, x) for x in corners[0::2])
        y0, y1 = (self._along(1, y) for y in corners[1::2])
        # The margin is about what float32 can tell apart.
        return (x0, y0, x1, y1) if min(x1 - x0, y1 - y0) > 1e-7 else None

    def move_point(self, x: float, y: float) -> tuple[float, float] | None:
        left, top, right, bottom = self.crop
        inside = left <= x * self.upright[0] <= right and top <= y * self.upright[1] <= bottom
        return (self._along(0, x), self._along(1, y)) if inside else None

    def pad(self, pixels: Array, value: int) -> Array:
        if self.scaled == self.canvas:
            return pixels
        canvas = np.full((*self.canvas[::-1], *pixels.shape[2:]), value, pixels.dtype)
        left, top = self.offset
        canvas[top : top + self.scaled[1], left : left + self.scaled[0]] = pixels
        return canvas

    def _along(self, axis: int, fraction: float) -> float:
        within = (fraction * self.upright[axis] - self.crop[axis]) / self.window[axis]
        pixel = self.offset[axis] + min(1.0, max(0.0, within)) * self.scaled[axis]
        return pixel / self.canvas[axis]


def whole_scales(one: Size, other: Size) -> tuple[int, int] | None:
    """Returns each picture's pixels along one pixel of the smaller, if that is a whole number.

    The larger may have a few pixels to spare, as the photos of many benchmarks do.
    """
    small, large = sorted((one, other))
    factor = large[0] // small[0]
    if (large[0] // factor, large[1] // factor) != small:
        return None
    return (1, factor) if small == one else (factor, 1)
