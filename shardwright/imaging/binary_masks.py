"""Tells masks of black and white from masks of classes, also where saving has blurred them."""

import enum

import numpy as np
from PIL import Image, ImageFilter

from shardwright.runtime.dtypes import Array

THRESHOLD = 128
_JPEG_NOISE = 32  # How far from black or white JPEG leaves the pixels near an edge.
_GREY_TOLERANCE, _FEW_GREYS = 24, 8


class Levels(enum.Enum):
    EMPTY = enum.auto()
    BLACK_AND_WHITE = enum.auto()
    BLURRED = enum.auto()
    """Black and white, with greys only along the edges."""
    OTHER = enum.auto()


def painted(image: Image.Image) -> Image.Image:
    """Returns the alpha band of a mask that has its shape there, in one colour."""
    if image.mode not in ("RGBA", "LA"):
        return image
    *colours, alpha = image.split()
    has_one_colour = all(len({*band.getextrema()}) == 1 for band in colours)
    is_opaque = alpha.getextrema() == (255, 255)
    return alpha if has_one_colour and not is_opaque else image


def greys_of(image: Image.Image) -> tuple[Array, bool]:
    """Returns each pixel's brightest band, or its palette index, and whether all is grey."""
    if image.mode == "1":
        return np.asarray(image.convert("L")), True
    if len(image.getbands()) == 1:
        values = np.asarray(image)
        return values >> 8 if values.dtype.kind == "u" and values.max() > 255 else values, True
    red, green, blue = map(np.asarray, image.convert("RGB").split())
    greys, darkest = (
        np.maximum(np.maximum(red, green), blue),
        np.minimum(np.minimum(red, green), blue),
    )
    return greys, bool((greys - darkest).max() <= _GREY_TOLERANCE)


def levels_of(greys: Array, *, is_lossy: bool) -> Levels:
    if greys.dtype.kind == "f" or greys.min() < 0 or greys.max() > 255:
        return Levels.OTHER
    greys = greys.astype(np.uint8, copy=False)
    counts = np.array(Image.fromarray(greys).histogram())
    if not counts[1:255].any():
        return Levels.BLACK_AND_WHITE if counts[255] else Levels.EMPTY
    if not counts[1 if counts[255] and is_lossy else THRESHOLD : 256 if is_lossy else 255].any():
        return Levels.OTHER
    # A JPEG that was saved again as PNG is known by its many shades of white.
    margin = _JPEG_NOISE if is_lossy or np.count_nonzero(counts[-_JPEG_NOISE:]) > 3 else 0
    between = (greys > margin) & (greys < 255 - margin)
    return Levels.OTHER if _forms_areas(greys, between, margin) else Levels.BLURRED


def _forms_areas(greys: Array, between: Array, margin: int) -> bool:
    """True if the marked pixels fill areas, as a class's do, and do not only line edges."""
    marked = np.count_nonzero(between)
    if not marked or 2 * marked > greys.size:
        return bool(marked)
    padded = np.pad(greys, 1, mode="edge").astype(np.int16)
    is_flat = between
    for neighbours in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        is_flat = is_flat & (np.abs(neighbours - greys) <= margin // 16)
    if 4 * np.count_nonzero(is_flat) > marked:
        return True
    if len(np.unique(greys[between])) > _FEW_GREYS or margin:
        return False
    # A few exact greys may be thin classes, such as lanes. A soft edge would run along white.
    white = Image.fromarray((greys >= 255 - margin).astype(np.uint8))
    is_near_white = np.asarray(white.filter(ImageFilter.MaxFilter(5))) > 0
    return bool(10 * np.count_nonzero(between & ~is_near_white) > marked)
