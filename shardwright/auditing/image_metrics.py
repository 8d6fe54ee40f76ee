"""Measures an image's size, sharpness, colour and hash in one small decode."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from shardwright.auditing import signature
from shardwright.imaging.geometry import Size, turned
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

_SIDE = 256
"""Blur is judged at this size, which is about what a network sees."""
_NOISE = 2.5
_BLACK = 6


class ImageMetrics(NamedTuple):
    size: Size
    """The size of the source image, where that is known."""
    sharpness: float
    contrast: float
    brightness: float
    is_grey: bool


def of(picture: Picture, *, padded: bool = False) -> tuple[ImageMetrics, bytes]:
    """Measures a picture, and returns a hash too, which is the same however it is turned."""
    longest, shortest = max(picture.size), min(picture.size)
    shrink = next(
        (n for n in (8, 4, 2) if longest >= n * _SIDE * 0.9 and shortest >= n * _SIDE // 4),
        1,
    )
    pixels = np.ascontiguousarray(picture.decode(shrink))
    mode = {1: "L", 3: "RGB", 4: "RGBX"}[pixels.shape[2]]
    grey = Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1).convert("L")
    grey = _without_padding(grey) if padded else grey
    if (scale := _SIDE / max(grey.size)) < 0.9:
        grey = grey.resize(
            (max(1, round(grey.width * scale)), max(1, round(grey.height * scale))),
            Image.Resampling.BOX,
        )
    values = np.asarray(grey).astype(np.float32)
    terms = signature.transform(values)
    dots = pixels[:: 1 + len(pixels) // 8, :: 1 + pixels.shape[1] // 8, :3].astype(np.int16)
    # A small object on a plain ground is not blank, nor is a fine pattern. Faint noise is.
    shading, grain = terms.ravel()[1:], dots[..., 0].ravel() - dots[..., 0].mean()
    contrast = max(
        float(shading @ shading) ** 0.5,
        signature.spread(terms) / 10,
        float(grain @ grain / grain.size) ** 0.5 / 4,
    )
    is_grey = bool(np.abs(dots - dots[..., :1]).max() <= 2)
    size = turned(picture.size, picture.orientation)
    return ImageMetrics(
        size, _sharpness(values), contrast, float(terms[0, 0]), is_grey
    ), signature.of(terms)


def _sharpness(grey: Array) -> float:
    """How abruptly the strongest edges rise. A sharp subject on a soft ground counts as sharp."""
    best, step = 0.0, 1 + min(grey.shape) // 48
    for lines in (grey[:, ::step], grey[::step].T) if min(grey.shape) > 2 else ():
        values = np.ascontiguousarray(lines)
        slopes = values[1:] - values[:-1]
        bends = slopes[1:] - slopes[:-1]
        steep, abrupt = (float(np.vdot(held := np.square(one), held)) for one in (slopes, bends))
        best = max(best, (abrupt / (steep + slopes.size * _NOISE**4)) ** 0.25)
    return best


def _without_padding(grey: Image.Image) -> Image.Image:
    lit = np.asarray(grey)
    top, left = (int((lit.mean(axis=axis) > _BLACK).argmax()) for axis in (1, 0))
    bottom, right = (int((lit.mean(axis=axis) > _BLACK)[::-1].argmax()) for axis in (1, 0))
    left, top = min(left, right), min(top, bottom)
    left, top = (left, 0) if left > top else (0, top)
    return grey.crop((left, top, grey.width - left, grey.height - top))
