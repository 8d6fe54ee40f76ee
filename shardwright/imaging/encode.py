"""Pixels to image files that carry no metadata, and stored image files back to pixels."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from shardwright.errors import BadRecord, Reject
from shardwright.imaging import decode, jpeg
from shardwright.imaging.geometry import LONGEST_SIDE
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

LONGEST_SIDES = {"jpeg": LONGEST_SIDE, "webp": 16_383}


def rgb(pixels: Array) -> Array:
    return np.ascontiguousarray(pixels[..., :3]) if pixels.ndim == 3 else pixels


def rgb_of(pixels: Array) -> Array:
    """Stored pixels of one to four channels as RGB."""
    return rgb(pixels) if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)


def to_file(pixels: Array, encoding: str, quality: int = 90, *, optimize: bool = False) -> bytes:
    if encoding == "jpeg" and not optimize:
        colours = {1: "GRAY", 3: "RGB", 4: "RGBX"}[pixels.shape[2]]
        sampling = "Gray" if colours == "GRAY" else "420"
        return bytes(simplejpeg.encode_jpeg(pixels, quality, colours, sampling, fastdct=False))
    options: dict[str, Any] = {"optimize": optimize}
    if encoding != "png":
        options["quality"] = quality
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else rgb(pixels)).save(
        buffer, encoding, **options
    )
    return buffer.getvalue()


@contextlib.contextmanager
def damage_as_bad_record() -> Iterator[None]:
    try:
        yield
    except Reject as reject:
        raise _bad_image(reject) from reject


def _bad_image(reject: Reject) -> BadRecord:
    return BadRecord(f"the image does not decode: {reject.detail}", "bad_image")


def from_file(data: bytes, *, exact: bool = False, channels: int = 3) -> Array:
    """Decodes every pixel, ignoring EXIF as TensorFlow does.

    With `exact`, anything that is not already a valid image of those channels is an error.
    """
    try:
        if (pixels := _plain_jpeg(data, exact, channels)) is not None:
            return pixels
        image = decode.open_image(data, limits.STORED_PIXELS)
        mode = "RGB" if channels == 3 else "L"
        if exact and image.mode != mode:
            raise BadRecord(f"the image is {image.mode}, not {mode}", "wrong_type")
        return decode.to_rgb(image)[..., :channels].copy()
    except Reject as reject:
        raise _bad_image(reject) from reject


def _plain_jpeg(data: bytes, exact: bool, channels: int) -> Array | None:
    header = jpeg.header_of(data)
    if header is None or header.progressive:
        jpeg.limit_scans(data, header)
    if header is None or header.channels not in ((channels,) if exact else (1, 3)):
        return None
    decode.admit(header.size, limits.STORED_PIXELS, 9 if header.progressive else 3)
    return jpeg.decode(data, header.size, colours="RGB" if channels == 3 else "GRAY")
