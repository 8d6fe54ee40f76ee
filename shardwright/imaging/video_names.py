"""Tells a video by its name or its first bytes, which needs no video library."""

from shardwright.errors import Reject

SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp",
    ".ogv", ".mts", ".m2ts", ".ts", ".mxf",
)  # fmt: skip
USE_FRAMES = (
    "--frames 1fps stores one frame for each second. The other choices are all, every:N and first."
)
_STARTS = (b"\x1a\x45\xdf\xa3", b"FLV\x01", b"\0\0\x01\xba", b"\x30\x26\xb2\x75")
_STILL_BRANDS = (b"avi", b"hei", b"hev", b"mif", b"msf", b"crx")  # AVIF, HEIF and Canon's raw.


def is_named_so(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def starts_so(data: bytes) -> bool:
    if data[4:8] == b"ftyp":
        return not data[8:12].startswith(_STILL_BRANDS)
    return data.startswith(_STARTS) or (data[:4], data[8:12]) == (b"RIFF", b"AVI ")


def needs_frames() -> Reject:
    return Reject("video", f"This is a video. {USE_FRAMES}")
