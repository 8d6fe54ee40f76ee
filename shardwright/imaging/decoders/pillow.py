"""Every format that Pillow opens. It comes last, and says why a file is no picture."""

from shardwright.imaging import decode
from shardwright.imaging.picture import Picture

SUFFIXES: tuple[str, ...] = (
    ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".jp2",
    ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip


def open_picture(data: bytes, max_pixels: int) -> Picture:
    image = decode.open_image(data, max_pixels)
    return Picture(image.size, decode.orientation_of(image), lambda _: decode.to_rgb(image))
