"""One source image, from its header to upright pixels in a given geometry."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shardwright.imaging.geometry import Geometry, Size, turn_pixels, turned
from shardwright.imaging.resample import Filter, is_smooth, resample
from shardwright.runtime.dtypes import Array

# Scaling in the DCT averages blocks, which blurs and aliases. A draft this many times the
# result's size leaves that error below what the resize removes. See docs/performance.md.
_DRAFT_MARGIN = 2
# A small result holds more detail in each pixel, and so needs more.
_SMALL_RESULT, _SMALL_RESULT_MARGIN = 300, 2.5
# In a small draft the last, partly filled block is a visible share of the picture.
_SMALLEST_DRAFT = 200


@dataclass(frozen=True)
class Picture:
    size: Size
    orientation: int
    decode: Callable[[int], Array]
    """RGB or RGBX pixels. It may divide the size by its argument, where that saves time."""
    as_jpeg: Callable[[], bytes | None] = lambda: None
    """The file itself, if it is an upright RGB JPEG that decodes to the end without complaint."""
    remarks: set[str] = field(default_factory=set)
    """What decoding found that is legal and unlikely to be meant."""

    @classmethod
    def from_pixels(cls, pixels: Array) -> "Picture":
        return cls((pixels.shape[1], pixels.shape[0]), 1, lambda _: pixels)

    def render(self, geometry: Geometry, kernel: Filter = "lanczos", *, fast: bool = True) -> Array:
        """Upright pixels, RGB or RGBX. They are turned last, when they are fewest."""
        size = turned(geometry.scaled, self.orientation)
        left, top, right, bottom = geometry.crop
        if turned((0, 1), self.orientation) != (0, 1):
            left, top, right, bottom = top, left, bottom, right
        window = (right - left, bottom - top)
        shrink = _draft(window, size) if fast and is_smooth(kernel) else 1
        pixels = self.decode(shrink)
        if pixels.shape[1::-1] == self.size:
            shrink = 1
        crop = (left / shrink, top / shrink, right / shrink, bottom / shrink)
        pixels = resample(pixels, crop, size, kernel, simd=fast)
        return geometry.pad(_upright(pixels, self.orientation), 0)


def _draft(window: tuple[float, float], size: Size) -> int:
    margin = _SMALL_RESULT_MARGIN if min(size) < _SMALL_RESULT else _DRAFT_MARGIN
    room = min(
        window[0] / size[0] / margin,
        window[1] / size[1] / margin,
        min(window) / _SMALLEST_DRAFT,
    )
    return next((shrink for shrink in (8, 4, 2) if shrink <= room), 1)


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    if pixels.shape[2] == 4:  # Moving whole pixels is several times quicker than moving bytes.
        words = np.ascontiguousarray(turn_pixels(pixels.view(np.uint32), orientation))
        return words.view(np.uint8)
    return np.ascontiguousarray(turn_pixels(pixels, orientation))
