"""The fast path for JPEG: libjpeg-turbo outside the GIL, scaled in the DCT where that is safe."""

import re
import struct
from typing import NamedTuple

import simplejpeg

from shardwright.errors import Reject
from shardwright.imaging.geometry import Size
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

_PLAIN_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive: what TensorFlow decodes.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = 0xC2
_SMALL_BYTES = 16_000  # Counting in so few is quicker than walking their segments.
_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_DAMAGE = re.compile(r"premature end|bad huffman|instead of rst|marker 0xd[0-79]", re.IGNORECASE)
_LEFT_BETWEEN_SCANS = re.compile(r"\d\d extraneous bytes before marker 0x(c4|da)")


class JpegHeader(NamedTuple):
    size: Size
    channels: int
    progressive: bool
    has_metadata: bool
    """EXIF or XMP, which may turn the picture, or the list of an MPO file's further pictures."""


def header_of(data: bytes) -> JpegHeader | None:
    """None for anything but an 8-bit Huffman-coded DCT JPEG.

    Pillow parses every segment in Python, which would be most of our time under the GIL.
    """
    at, metadata = 2, False
    last = len(data) - 10 if data.startswith(b"\xff\xd8") else 0
    while at <= last and data[at] == 0xFF:
        marker = data[at + 1]
        if marker in _FRAMES:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
            plain = marker in _PLAIN_FRAMES and bits == 8 and channels in (1, 3, 4)
            header = JpegHeader((width, height), channels, marker == _PROGRESSIVE, metadata)
            return header if plain and width and height else None
        if marker == 0xE1 or (marker == 0xE2 and data.startswith(b"MPF\0", at + 4)):
            metadata = True
        at += 1 if marker == 0xFF else 2 + data[at + 2] * 256 + data[at + 3]
    return None


def limit_scans(data: bytes, header: JpegHeader | None) -> None:
    """Rejects a JPEG of too many scans.

    Each scan walks the whole picture, so a small file of many could take minutes.
    """
    if len(data) < _SMALL_BYTES and data.count(b"\xff\xda") <= limits.JPEG_SCANS:
        return
    at, scans = 2, 0
    channels = bytes([header.channels]) if header and not header.progressive else None
    while data.startswith(b"\xff\xd8") and (found := _MARKER.search(data, at)) and found[0] != _END:
        if found[0] == b"\xff\xda":
            scans += 1
        if (
            scans == 1
            and found[0] == b"\xff\xda"
            and data[found.end() + 2 : found.end() + 3] == channels
        ):
            return  # A baseline scan of every channel is the only one that is decoded.
        if scans > limits.JPEG_SCANS:
            detail = f"The JPEG has over {limits.JPEG_SCANS} scans. Save it again, or replace it."
            raise Reject("too_many_scans", detail)
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2], "big")


def decode(data: bytes, size: Size, shrink: int = 1, colours: str = "RGBX") -> Array | None:
    """Decodes at 1/`shrink` of the size. None means odd but harmless: a job for Pillow."""
    width, height = (-(-size[0] // shrink), -(-size[1] // shrink)) if shrink > 1 else (0, 0)
    try:
        pixels: Array = simplejpeg.decode_jpeg(data, colours, min_width=width, min_height=height)
    except ValueError as error:
        if "Insufficient memory" in str(error):
            raise MemoryError from error
        if _is_damage(data, str(error)):
            detail = f"The JPEG data is damaged or incomplete ({error}). Replace the file."
            raise Reject("undecodable", detail) from error
        return None
    return pixels


def with_end_marker(data: bytes, header: JpegHeader) -> bytes:
    """Some writers leave the last marker out. If pixels are missing too, decoding still fails.

    Not so for a progressive file: cut between two scans, it would pass for a whole one.
    """
    return data if header.progressive or data.endswith(_END) else data + _END


def _is_damage(data: bytes, complaint: str) -> bool:
    if _LEFT_BETWEEN_SCANS.search(complaint):
        try:
            simplejpeg.decode_jpeg_header(data)
        except ValueError:  # The leftovers lie before the first scan, and are no part of a picture.
            return False
        return True
    return bool(_DAMAGE.search(complaint)) and not _is_padding(data, complaint)


def _is_padding(data: bytes, complaint: str) -> bool:
    """Cameras pad before the end marker. Other leftovers mean that the decoder lost its place."""
    found = re.search(r"(\d+) extraneous bytes before marker 0xd9", complaint)
    if not found:
        return False
    end = data.rfind(_END)
    return len(set(data[end - int(found[1]) : end])) == 1
