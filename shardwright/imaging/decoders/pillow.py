"""Every format that Pillow opens. It comes last, and says why a file is no picture."""

from PIL import ExifTags, Image

from shardwright.imaging import decode
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

SUFFIXES: tuple[str, ...] = (
    ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".jp2",
    ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
_NEARLY_BLACK = 16  # What is left of 12-bit data.


def open_picture(data: bytes, max_pixels: int) -> Picture:
    image, warning_codes = decode.open_image(data, max_pixels), set[str]()

    def pixels(_shrink: int) -> Array:
        with decode.decoding():
            if image.mode in ("RGBA", "LA") and not image.getchannel("A").histogram()[255]:
                warning_codes.add("never_opaque")
        rgb = decode.to_rgb(image)
        if _has_16_bits(image, data) and rgb[..., :3].max() < _NEARLY_BLACK:
            warning_codes.add("black_16_bit")
        return rgb

    return Picture(image.size, decode.orientation_of(image), pixels, warning_codes=warning_codes)


def _has_16_bits(image: Image.Image, data: bytes) -> bool:
    if image.format == "PNG":
        return data[24] == 16
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return image.mode.startswith("I") or 16 in bits
