"""Every format that Pillow opens. It comes last, and says why a file is no picture."""

import numpy as np
from PIL import ExifTags, Image

from shardwright.imaging import arrays, bands, decode
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

SUFFIXES: tuple[str, ...] = (
    ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".jp2",
    ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
_ANIMATIONS = ("GIF", "WEBP", "PNG", "AVIF")
_ASSOCIATED = 1


def open_picture(data: bytes, max_pixels: int) -> Picture:
    image, warning_codes = decode.open_image(data, max_pixels), set[str]()
    pages = decode.pages_in(image, data)
    with decode.decoding():
        if pages == 1 and image.format in _ANIMATIONS and getattr(image, "is_animated", False):
            warning_codes.add("animation")
    picture = picture_of(image, data, warning_codes)
    picture.pages = pages
    return picture


def picture_of(image: Image.Image, data: bytes, warning_codes: set[str]) -> Picture:
    """Returns the page or frame that the image is at."""

    def pixels(_shrink: int) -> Array:
        with decode.decoding():
            is_measurement = _has_measured_band(image)
        if is_measurement:
            warning_codes.add("fourth_band_unused")
        rgb = decode.to_rgb(image, ignores_alpha=is_measurement)
        if _has_16_bits(image, data) and bands.is_nearly_black(rgb[..., :3]):
            values = np.asarray(image) if image.mode[0] == "I" else arrays.load(data, "The file")
            values = np.atleast_3d(values)
            if highest := int(values[..., : 3 if values.shape[2] > 2 else 1].max()):
                raise bands.low_bits(highest)
        return rgb

    orientation = decode.orientation_of(image)
    return Picture(image.size, orientation, pixels, warning_codes=warning_codes)


def _has_measured_band(image: Image.Image) -> bool:
    extra = getattr(image, "tag_v2", {}).get(ExifTags.Base.ExtraSamples, ())
    if image.mode != "RGBA" or image.format not in ("PNG", "TIFF") or _ASSOCIATED in extra:
        return False
    counts = np.array(image.getchannel("A").histogram())
    return not bands.is_opacity(counts, is_png=image.format == "PNG")


def _has_16_bits(image: Image.Image, data: bytes) -> bool:
    if image.format == "PNG":
        return data[24] == 16
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return image.mode.startswith("I") or 16 in bits
