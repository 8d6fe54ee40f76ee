"""One source image, from its header to upright pixels in a given geometry."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from shardwright.imaging.geometry import (
    Geometry,
    Region,
    Size,
    cut_out,
    size_of_region,
    turn_pixels,
    turned,
)
from shardwright.imaging.resample import Filter, is_smooth, resample
from shardwright.runtime.dtypes import Array

# Scaling in the DCT averages blocks, which blurs and aliases. So a draft must stay this many times
# the result's size, by its shrink factor. Only large images reach the narrower margin. They are
# mostly from cameras, and 1.58 just lets one of 3264x2448 be decoded at a quarter for a side of
# 384. docs/performance.md has what that costs.
_DRAFT_MARGINS = {8: 1.58, 4: 1.58, 2: 2.0}
# A small result holds more detail in each pixel, and so needs more.
_SMALL_RESULT, _SMALL_RESULT_MARGIN = 300, 2.5
# In a small draft the last, partly filled block is a visible share of the picture.
_SMALLEST_DRAFT = 200


@dataclass(slots=True)
class Picture:
    size: Size
    orientation: int
    decode: Callable[[int], Array]
    """Grey, RGB or RGBX pixels. It may divide the size by its argument, where that saves time."""
    as_jpeg: Callable[[int, bool], bytes | None] = lambda _channels, _with_metadata: None
    """The file's own encoding, if it is a valid, upright JPEG of so many channels."""
    warning_codes: set[str] = field(default_factory=set)
    """The codes of what decoding found that is legal and unlikely to be meant."""
    decode_grey: Callable[[int], Array | None] = lambda _: None
    """Decodes straight to grey. It returns None where that is no quicker than by way of colour."""
    decode_region: Callable[[Region], Array] | None = None
    """Decodes a part of the picture, if that can be read without the whole."""
    pixel_aspect: float = 1.0
    """A pixel's height over its width."""
    pages: int = 1
    """How many pages or frames the file holds, of which this is the first."""

    @classmethod
    def from_pixels(cls, pixels: Array) -> "Picture":
        return cls((pixels.shape[1], pixels.shape[0]), 1, lambda _: pixels)

    def decoded(self) -> "Picture":
        """Returns a picture that holds its pixels, so that damage shows now."""
        pixels = self.decode(1)
        return replace(self, decode=lambda _: pixels)

    def in_grey(self) -> "Picture":
        def decode(shrink: int) -> Array:
            quick = self.decode_grey(shrink)
            return grey_of(self.decode(shrink)) if quick is None else quick

        read = self.decode_region
        return replace(
            self, decode=decode, decode_region=read and (lambda part: grey_of(read(part)))
        )

    def with_square_pixels(self) -> "Picture":
        """Returns it as a viewer shows it, enlarged in the direction that has fewer pixels."""
        (width, height), aspect = self.size, self.pixel_aspect
        size = (width, round(height * aspect)) if aspect > 1 else (round(width / aspect), height)

        def decode(_shrink: int) -> Array:
            return resample(self.decode(1), (0, 0, width, height), size, "lanczos", simd=False)

        return Picture(size, self.orientation, decode, warning_codes=self.warning_codes)

    def cuttable(self) -> "Picture":
        """Returns a picture that is decoded once, however many parts are taken."""
        if self.decode_region:
            return self
        upright = functools.cache(lambda: turn_pixels(self.decode(1), self.orientation))
        return replace(self, decode_region=lambda region: cut_out(upright(), region))

    def part(self, region: Region) -> "Picture":
        """Upright."""
        read = self.cuttable().decode_region
        assert read
        left, top = region[:2]

        def read_inside(inner: Region) -> Array:
            return read((left + inner[0], top + inner[1], left + inner[2], top + inner[3]))

        return Picture(
            size_of_region(region),
            1,
            lambda _: np.ascontiguousarray(read(region)),
            warning_codes=self.warning_codes,
            decode_region=read_inside,
        )

    def render(self, geometry: Geometry, kernel: Filter = "lanczos", *, fast: bool = True) -> Array:
        """Upright pixels, as `decode` gives them. They are turned last, when they are fewest."""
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


def grey_of(pixels: Array) -> Array:
    """Converts pixels to grey, with the weights of JPEG's own grey."""
    if pixels.shape[2] == 1:
        return pixels
    mode, packed = "RGBX"[: pixels.shape[2]], np.ascontiguousarray(pixels)
    image = Image.frombuffer(mode, pixels.shape[1::-1], packed, "raw", mode, 0, 1)
    return np.asarray(image.convert("L"))[..., None]


def _draft(window: tuple[float, float], size: Size) -> int:
    """Returns the largest factor by which the decoder may shrink the picture."""
    reduction = min(window[0] / size[0], window[1] / size[1])
    for shrink, usual_margin in _DRAFT_MARGINS.items():
        margin = _SMALL_RESULT_MARGIN if min(size) < _SMALL_RESULT else usual_margin
        if shrink <= min(reduction / margin, min(window) / _SMALLEST_DRAFT):
            return shrink
    return 1


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    if pixels.shape[2] == 4:  # Moving whole pixels is several times quicker than moving bytes.
        words = np.ascontiguousarray(turn_pixels(pixels.view(np.uint32), orientation))
        return words.view(np.uint8)
    return np.ascontiguousarray(turn_pixels(pixels, orientation))
