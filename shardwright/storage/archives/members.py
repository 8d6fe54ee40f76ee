"""The members that every kind of archive lists, each with the place of its bytes."""

import bisect
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Literal

import msgspec

_MOST_MEMBERS = 20_000_000  # Links to folders multiply them.

Write = Callable[[bytes], object]


class ArchiveMember(msgspec.Struct, array_like=True, gc=False, frozen=True):
    offset: int
    length: int
    size: int
    crc: int | None = None
    """zlib's. A tar on a disk has none, like any other file there."""
    method: Literal["plain", "zip"] = "plain"
    compression: int = 0
    packed_size: int = 0
    problem: str = ""
    replaces: bool = False
    """An earlier member had its name."""


Members = dict[str, ArchiveMember]


@dataclass(frozen=True)
class Kind:
    suffix: str
    """A pattern for what follows the dot."""
    index: Callable[[str, IO[bytes]], Members] | None = None
    """Lists the members of a seekable file. Its first argument is the path, for messages."""
    scan: Callable[[str, IO[bytes], Write], Members] | None = None
    """Lists the members in one pass over the file, and writes the bytes that they then point at."""
    scan_copies: bool = True
    """False where those bytes are the file's own."""
    is_folder: bool = True


def member_name(written: str) -> str:
    """Normalises a member's name. It is only ever a key: no file on our disk is named after it."""
    return "/".join(part for part in re.split(r"[/\\]", written) if part not in ("", "."))


def follow_links(members: Members, links: dict[str, str]) -> Members:
    """`links` gives each one's target from the archive's top. A link may stand for a folder."""
    names = sorted(members) if links else []
    for name, target in links.items():
        target = links.get(target, target)
        below = names[
            bisect.bisect_left(names, f"{target}/") : bisect.bisect_left(names, f"{target}0")
        ]
        if below and len(members) < _MOST_MEMBERS:
            members |= {name + other[len(target) :]: members[other] for other in below}
        else:
            outside = ArchiveMember(
                0,
                0,
                0,
                problem="is a link to a file that the archive does not hold. Unpack the archive",
            )
            members[name] = members.get(target) or outside
    return members


def link_target(name: str, written: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), written))
