"""Two things about an H.264 or HEVC packet that FFmpeg does not tell."""

from collections.abc import Iterator
from typing import Any

_ZEROS = bytes(16)
_SLICE, _IDR_SLICE = 1, 5


def has_zeroed_bytes(packet: Any, codec: Any) -> bool:
    """No unit may hold three zeros in a row, yet a decoder makes a picture of a zeroed block."""
    if codec.name not in ("h264", "hevc") or _ZEROS not in (data := bytes(packet)):
        return False
    return any(_ZEROS in unit.rstrip(b"\0") for unit in _units(data, codec))


def starts_afresh(packet: Any, codec: Any) -> bool:
    """False for a key frame of intra refresh, which is whole only after the frames before it."""
    if codec.name != "h264":
        return True
    for unit in _units(bytes(packet), codec):
        if len(unit) > 1 and unit[0] & 0x1F in (_SLICE, _IDR_SLICE):
            # The header of a first slice of type I starts with the bits 1011 or 10001000.
            return unit[0] & 0x1F == _IDR_SLICE or unit[1] >> 4 == 0b1011 or unit[1] == 0b10001000
    return True


def _units(data: bytes, codec: Any) -> Iterator[bytes]:
    """In MP4 and Matroska each unit follows its length, and elsewhere a start code."""
    settings = codec.extradata or b""
    if not settings.startswith(b"\1") or len(settings) < 7:
        yield from data.split(b"\0\0\1")[1:]
        return
    place = 4 if codec.name == "h264" else min(21, len(settings) - 1)
    width, at = (settings[place] & 3) + 1, 0
    while length := int.from_bytes(data[at : at + width]):
        yield data[at + width : at + width + length]
        at += width + length
