"""COCO's captions: a list of images, and several annotations with a `caption` for each."""

import collections
import posixpath
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwright import storage
from shardwright.errors import Reject
from shardwright.manifest.rows import Row
from shardwright.sources.table import cell_text

_TAIL_BYTES = 1 << 16


class Caption(msgspec.Struct, gc=False):
    image_id: int | str
    caption: str


def claims(name: str, head: bytes) -> bool:
    """The captions may lie far behind the list of images, and then the file's name must tell."""
    base = posixpath.basename(name).lower()
    if not (base.endswith(".json") and head.startswith(b"{")) or b'"category_id"' in head:
        return False
    return are_in(head) or ("caption" in base and b'"file_name"' in head)


def is_its_file(path: str, head: bytes) -> bool:
    store = storage.at(path)
    tail = store.read_range(path, max(0, store.size(path) - _TAIL_BYTES), _TAIL_BYTES)
    return claims(path, head) or are_in(head + tail)


def are_in(data: bytes) -> bool:
    return b'"caption"' in data and b'"image_id"' in data and b'"category_id"' not in data


def rows(images: list[Any], captions: list[Caption], *, are_ours: bool) -> Iterator[Row]:
    by_image = collections.defaultdict(list)
    for one in captions:
        by_image[str(one.image_id)].append(one.caption)
    uses = collections.Counter(str(image.id) for image in images)
    for number, image in enumerate(images, 1):
        own = cell_text(by_image.get(str(image.id), []))
        row = Row(
            str(number),
            {
                "id": str((are_ours and image.source_id) or image.id),
                "image": image.file_name,
                "caption": own,
            },
        )
        if uses[str(image.id)] > 1:
            detail = f"Several images have the id {image.id}. Change one."
            row.problem = Reject("ambiguous_image", detail)
        yield row
    for image_id in sorted(by_image.keys() - uses.keys()):
        problem = Reject("unknown_image", f"Captions name image {image_id}, which is not listed.")
        yield Row(f"image {image_id}", {"id": image_id}, problem)
