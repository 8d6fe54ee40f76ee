"""Resizes pixels: with SIMD outside the GIL where that is installed, or else with Pillow."""

import math
import threading
from typing import Any, Literal

import numpy as np
from PIL import Image

from shardwright.imaging.geometry import Corners, Geometry, Size, cut_out
from shardwright.runtime import memory
from shardwright.runtime.dtypes import Array

try:
    import cykooz_resizer
except ImportError:  # It has no wheel for Linux on ARM.
    cykooz_resizer = None

Filter = Literal["lanczos", "bicubic", "bilinear", "box", "nearest"]

_SIMD_FILTERS = {"lanczos": "lanczos3", "bicubic": "catmull_rom", "bilinear": "bilinear"}
_LONG = 1 << 20
_per_thread = threading.local()


def is_smooth(kernel: Filter) -> bool:
    return kernel in _SIMD_FILTERS


def resample(pixels: Array, crop: Corners, size: Size, kernel: Filter, *, simd: bool) -> Array:
    """Scales the `crop` of grey, RGB or RGBX pixels to `size`."""
    if crop == (0, 0, *size) and pixels.shape[1::-1] == size:
        return pixels
    if pixels.dtype != np.uint8:
        return _of_deep_values(pixels, crop, size, kernel)
    if pixels.shape[2:] == (1,):
        if (
            simd
            and cykooz_resizer is not None
            and is_smooth(kernel)
            and not _first_step(pixels[..., 0], crop, size)
        ):
            return _with_simd(np.ascontiguousarray(pixels), crop, size, kernel)
        return resample(pixels[..., 0], crop, size, kernel, simd=False)[..., None]
    if kernel != "nearest" and (smaller := _first_step(pixels, crop, size)):
        return resample(*smaller, size, kernel, simd=simd)
    if simd and cykooz_resizer is not None and is_smooth(kernel) and pixels.ndim == 3:
        return _with_simd(_four_channels(pixels), crop, size, kernel)
    four = pixels.shape[2:] == (4,)
    image = _as_image(pixels) if four else Image.fromarray(pixels)
    return np.asarray(image.resize(size, Image.Resampling[kernel.upper()], crop))


def _of_deep_values(values: Array, crop: Corners, size: Size, kernel: Filter) -> Array:
    """Scales each band as floats, and keeps the type."""
    bands = (Image.fromarray(band) for band in np.moveaxis(values.astype(np.float32), 2, 0))
    scaled = np.dstack(
        [np.asarray(b.resize(size, Image.Resampling[kernel.upper()], crop)) for b in bands]
    )
    if values.dtype.kind == "f":
        return scaled
    return np.asarray(np.rint(scaled).clip(0, np.iinfo(values.dtype).max), values.dtype)


def move_mask(upright: Array, geometry: Geometry, padding: int) -> Array:
    part = cut_out(upright, geometry.region) if geometry.region else upright
    return move_part(part, geometry, padding)


def move_part(part: Array, geometry: Geometry, padding: int) -> Array:
    """Resizes and pads a mask that is already cut to the geometry's region."""
    geometry = geometry.of_part
    scaled = resample(part, geometry.crop, geometry.scaled, "nearest", simd=False)
    return geometry.pad(scaled, padding)


def _first_step(pixels: Array, crop: Corners, size: Size) -> tuple[Array, Corners] | None:
    """Shrinks one side of an extremely oblong image, on which a resizer would need gigabytes.

    It keeps weights for every source column, and a picture with one side old and the other new.
    """
    (height, width), (wide, high) = pixels.shape[:2], size
    between = max(width * high, wide * height)
    if max(width, height) <= _LONG and between <= max(width * height, wide * high, 16 * _LONG):
        return None
    left, top, right, bottom = crop
    image = _as_image(pixels) if pixels.shape[2:] == (4,) else Image.fromarray(pixels)
    box = (int(left), int(top), math.ceil(right), math.ceil(bottom))
    across, down = max(1, int((right - left) / wide / 2)), max(1, int((bottom - top) / high / 2))
    if box == (0, 0, width, height) and across == down == 1:
        return None
    left, top, right, bottom = left - box[0], top - box[1], right - box[0], bottom - box[1]
    smaller = np.asarray(image.reduce((across, down), box))
    return smaller, (left / across, top / down, right / across, bottom / down)


def _with_simd(pixels: Array, crop: Corners, size: Size, kernel: Filter) -> Array:
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = cykooz_resizer.Resizer()
    left, top, right, bottom = crop
    options = cykooz_resizer.ResizeOptions(
        cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType[_SIMD_FILTERS[kernel]]),
        crop_box=cykooz_resizer.CropBox(left, top, right - left, bottom - top),
    )
    result = np.empty((size[1], size[0], pixels.shape[2]), np.uint8)
    target = _as_image(result)
    target.readonly = 0
    between = 4 * max(pixels.shape[1] * size[1], pixels.shape[0] * size[0])
    if between > 16 * _LONG:  # The resizer ends the process if it cannot have this buffer.
        memory.require_memory(between)
    _per_thread.resizer.resize_pil(_as_image(pixels), target, options)
    if between > 16 * _LONG:  # And it would keep it.
        del _per_thread.resizer
    return result


def _as_image(pixels: Any) -> Image.Image:
    """A view without a copy. CMYK is Pillow's one mode of four channels that are all alike."""
    mode = "L" if pixels.shape[2] == 1 else "CMYK"
    return Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1)


def _four_channels(pixels: Array) -> Array:
    if pixels.shape[2] == 4:
        return pixels
    return np.asarray(Image.fromarray(pixels).convert("RGBX"))
