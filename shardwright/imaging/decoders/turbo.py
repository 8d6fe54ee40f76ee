"""Plain JPEG files through libjpeg-turbo. One without metadata has no need of Pillow."""

from shardwright.errors import Reject
from shardwright.imaging import decode, jpeg, jpeg_metadata
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")


def open_picture(data: bytes, max_pixels: int) -> Picture | None:
    header = jpeg.header_of(data)
    jpeg.limit_scans(data, header)
    if header is None:
        return None
    decode.admit(header.size, max_pixels, 4 + 2 * header.channels if header.progressive else 4)
    opened = decode.open_header(data) if header.has_metadata else None
    size, orientation = (opened.size, decode.orientation_of(opened)) if opened else (header.size, 1)

    def pixels(shrink: int) -> Array:
        whole = jpeg.with_end_marker(data, header)
        if header.channels == 4:  # Pillow knows its profile, but would accept damage.
            jpeg.decode(whole, size, shrink=8, colours="CMYK")
        elif (decoded := jpeg.decode(whole, size, shrink)) is not None:
            return decoded
        return decode.to_rgb(decode.open_image(data if opened else whole, max_pixels))

    def grey(shrink: int) -> Array | None:
        whole = jpeg.with_end_marker(data, header)
        return None if header.channels == 4 else jpeg.decode(whole, size, shrink, "GRAY")

    def as_jpeg(channels: int, with_metadata: bool) -> bytes | None:
        if header.channels != channels or orientation != 1 or (opened and opened.format == "MPO"):
            return None
        if not (kept := data if with_metadata else jpeg_metadata.strip(data)):
            return None
        try:
            return None if jpeg.decode(kept, size, shrink=8, colours="GRAY") is None else kept
        except Reject:
            return None  # `pixels` mends it, or says why it cannot.

    return Picture(size, orientation, pixels, as_jpeg, decode_grey=grey)
