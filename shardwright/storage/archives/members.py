"""What every kind of archive gives: its members, each with the place of its bytes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Literal

import msgspec

Write = Callable[[bytes], object]


class Member(msgspec.Struct, array_like=True, gc=False, frozen=True):
    offset: int
    length: int
    size: int
    crc: int | None = None
    """zlib's. A tar on a disk has none, like any other file there."""
    method: Literal["plain", "zip"] = "plain"
    compression: int = 0
    packed_size: int = 0
    problem: str = ""


Members = dict[str, Member]


@dataclass(frozen=True)
class Kind:
    suffix: str
    """A pattern."""
    index: Callable[[str, IO[bytes]], Members] | None = None
    """From a seekable file. Its first argument is the path, for messages."""
    scan: Callable[[str, IO[bytes], Write], Members] | None = None
    """From one pass over the whole file. It writes the bytes that the members then point at."""
    scan_copies: bool = True
    """False where those bytes are the file's own."""
    is_folder: bool = True


def member_name(written: str) -> str:
    """It is only ever a key. No file on our disk is named after it."""
    return "/".join(part for part in re.split(r"[/\\]", written) if part not in ("", "."))
