"""Finds a caption that very many images have, such as a placeholder or a site's slogan."""

import collections
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright.auditing.measuring import Seen
from shardwright.auditing.report import Finding
from shardwright.errors import cut
from shardwright.manifest.split_names import usual_order

_IMAGES_IN_A_PART = 100_000
# A caption is on very many images if they are 20, or at least 5 and a tenth of all.
_MANY, _FEWEST, _LARGE_SHARE = 20, 5, 0.1


class Owner(NamedTuple):
    id: str
    split: str
    row: int | None


Owners = dict[str, list[Owner]]
"""The images of each caption. Letter case and spacing make no difference."""


class Repeated(NamedTuple):
    caption: str
    owners: list[Owner]


def file_away(chunk: Iterable[Seen], images: int) -> Iterable[tuple[int, Owners]]:
    """Sorts a chunk's captions into parts, so that equal ones meet."""
    parts = collections.defaultdict[int, Owners](dict)
    for seen in chunk:
        for caption in {" ".join(text.casefold().split()) for text in seen.captions or ()}:
            part = zlib.crc32(caption.encode()) % (1 + images // _IMAGES_IN_A_PART)
            parts[part].setdefault(caption, []).append(Owner(seen.id, seen.split, seen.row))
    return parts.items()


def repeated(pieces: Iterable[Owners]) -> Iterator[Repeated]:
    joined = collections.defaultdict[str, list[Owner]](list)
    for piece in pieces:
        for caption, owners in piece.items():
            joined[caption] += owners
    return (Repeated(*item) for item in joined.items() if _rows_of(item[1]) >= _FEWEST)


def findings(found: list[Repeated], images: int) -> Iterator[Finding]:
    for caption, owners in sorted(found, key=lambda one: (-len(one.owners), one.caption)):
        if _rows_of(owners) >= min(_MANY, _LARGE_SHARE * images):
            splits = sorted({owner.split for owner in owners}, key=usual_order)
            message = f"{len(owners):,} images have the caption {cut(caption, 200)!r}"
            ids = sorted(owner.id for owner in owners)
            yield Finding("repeated_caption", ids, splits, [], message)


def _rows_of(owners: list[Owner]) -> int:
    """The frames of one video, and the tiles of one image, rightly share a caption."""
    return len(
        {
            owner.id.rpartition("@")[0] or owner.id if owner.row is None else owner.row
            for owner in owners
        }
    )
