"""Takes everything out of a JPEG that is not its picture, without encoding it again."""

import re

import numpy as np

_START, _END = b"\xff\xd8", b"\xff\xd9"
_END_MARKER, _COMMENT = 0xD9, 0xFE
_JFIF, _ICC, _ADOBE = 0xE0, 0xE2, 0xEE
_APPLICATION = range(0xE0, 0xF0)
# By the byte after a 0xFF. Inside a scan, that is a zero or one of the eight restart markers.
_ENDS_A_SCAN = np.isin(np.arange(256), [*range(0xC0, 0xD0), *range(0xD8, 0xFF)])
_WINDOW = 1 << 16  # So many bytes stay in the cache.
# Walking its segments would take an eighth of a tiny image's time. So a small file is first
# searched: after a plain JFIF segment, it may hold no marker that could start another, or end it.
_SMALL_BYTES = 8000
_BARE_FILE = re.compile(
    rb"\xff\xd8(?:\xff\xe0\0\x10JFIF\0.{9})?(?:[^\xff]*+\xff(?![\xd9\xe0-\xef\xfe]))*+"
    rb"[^\xff]*+\xff\xd9",
    re.DOTALL,
)
_FIELD_BYTES = 12  # Of the JFIF segment before its thumbnail, and of Adobe's whole.


def strip(data: bytes) -> bytes | None:
    """Returns the file without EXIF, XMP, IPTC, comments, thumbnails and what follows its end.

    The colour profile stays, and so do the segments that say how the colours are coded. A file
    with nothing to lose is returned as it is. None means that it is no JPEG.
    """
    if not data.startswith(_START):
        return None
    if len(data) < _SMALL_BYTES and _BARE_FILE.fullmatch(data):
        return data
    view, kept, at, size = memoryview(data), [], len(_START), len(data)
    start = 0  # Of the bytes that are being kept in one piece.
    while (at := _next_marker(data, at)) < size and (marker := data[at + 1]) != _END_MARKER:
        end = min(size, at + 2 + max(2, int.from_bytes(data[at + 2 : at + 4])))
        if marker in _APPLICATION or marker == _COMMENT:
            needed = _needed_part(marker, view[at:end])
            if len(needed) != end - at:
                kept += [view[start:at], needed]
                start = end
        at = end
    end = min(size, at + len(_END))
    return b"".join([*kept, view[start:end]]) if kept or end < size else data


def _needed_part(marker: int, segment: memoryview) -> bytes | memoryview:
    payload = bytes(segment[4 : 4 + _FIELD_BYTES])
    if marker == _ICC and payload == b"ICC_PROFILE\0":
        return segment
    if marker == _JFIF and payload[:5] == b"JFIF\0":
        fields = payload + bytes(2)  # A thumbnail of no width and height.
    elif marker == _ADOBE and payload[:5] == b"Adobe":
        fields = payload
    else:
        return b""
    if len(segment) <= 4 + len(fields):
        return segment
    return bytes([0xFF, marker]) + (2 + len(fields)).to_bytes(2) + fields


def _next_marker(data: bytes, at: int) -> int:
    """Returns the place of the next marker that is no part of a scan, or else the file's size."""
    last = len(data) - 1
    if at < last and data[at] == 0xFF and _ENDS_A_SCAN[data[at + 1]]:
        return at
    # NumPy finds it several times as fast as a regular expression, and lets go of the GIL.
    values = np.frombuffer(data, np.uint8)
    for start in range(at, last, _WINDOW):
        part = values[start : start + _WINDOW + 1]
        places = (part[:-1] == 0xFF).nonzero()[0]
        if (found := places[_ENDS_A_SCAN[part[1:][places]]]).size:
            return start + int(found[0])
    return len(data)
