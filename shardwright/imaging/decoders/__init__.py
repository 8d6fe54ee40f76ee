"""Image decoders, in the order in which they are offered a file."""

from typing import Protocol

from shardwright.imaging.decoders import dicom, pillow, turbo
from shardwright.imaging.picture import Picture
from shardwright.runtime import limits


class Decoder(Protocol):
    SUFFIXES: tuple[str, ...]

    def open_picture(self, data: bytes, max_pixels: int) -> Picture | None:
        """Reads the header. None for a format that is not its own; `Reject` for a bad file."""


DECODERS: list[Decoder] = [
    turbo,
    dicom,
    pillow,
]
IMAGE_SUFFIXES = tuple(suffix for decoder in DECODERS for suffix in decoder.SUFFIXES)


def open_picture(data: bytes, max_pixels: int = limits.PIXELS) -> Picture:
    return next(filter(None, (decoder.open_picture(data, max_pixels) for decoder in DECODERS)))
