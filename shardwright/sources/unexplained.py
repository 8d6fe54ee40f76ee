"""Finds annotations that no layout reads, so that their folder is not taken for plain classes."""

import collections
import re

from shardwright.sources import pairing
from shardwright.sources.files import IMAGE_FOLDER, is_annotation, stem_of, suffix_of
from shardwright.sources.sniff import Sniffed
from shardwright.sources.table import Source
from shardwright.storage.text import not_text

_ANNOTATION_FOLDER = re.compile(r"anno(tations?)?|labels?|masks?|segmentation\w+|gt\w*", re.I)
_ORIENTED_BOX = re.compile(rb"(-?[\d.]+ ){8}[^\d\s.-]\S* [012]\s*$", re.MULTILINE)
_REMEDY = "List its images in a manifest, with their labels, masks or boxes."


def annotations(source: Source, used: frozenset[str]) -> str | None:
    """Says what the folder holds and what can be done about it, or returns None."""
    seen = source.seen
    for name, head in seen.heads.items():
        if b"\0" in head[:200] and is_annotation(name) and suffix_of(name) != ".parquet":
            return f"{name}, and {not_text(source.text_encoding)}"
    what = _file_for_each_image(seen) or (not used and _folder(seen))
    return f"{what}, in a layout that is not supported. {_REMEDY}" if what else None


def known_kind(seen: Sniffed) -> str | None:
    """Says so if the folder is an export of a kind that is known and is not read."""
    what = _known_kind(seen)
    return f"{what}, in a layout that is not supported. {_REMEDY}" if what else None


def _known_kind(seen: Sniffed) -> str | None:
    for name, head in seen.heads.items():
        if (name.endswith(".json") and b'"segments_info"' in head) or "panoptic_" in name:
            return f"panoptic segments ({name})"
        if name.endswith(".txt") and _ORIENTED_BOX.match(head):
            return f"oriented boxes ({name})"
    return None


def _file_for_each_image(seen: Sniffed) -> str | None:
    by_suffix = collections.defaultdict(list)
    for folder, names in seen.others.items():
        for name in (name for name in names if stem_of(name) in seen.stems):
            by_suffix[suffix_of(name)].append(folder + name)
    images = sum(map(len, seen.images.values()))
    found = max(by_suffix.values(), key=len, default=[])
    is_many = len(found) > 1 and 2 * len(found) >= images
    return f"a file for each image, such as {found[0]}" if is_many else None


def _folder(seen: Sniffed) -> str | None:
    names = {folder: folder[:-1].rpartition("/")[2] for folder in seen.folders}
    names = {folder: re.sub(r"_\d$", "", name) for folder, name in names.items()}  # KITTI's.
    beside_images = any(
        IMAGE_FOLDER.fullmatch(n) or pairing.IMAGE_WORD.fullmatch(n) for n in names.values()
    )
    for folder, name in names.items():
        if any(image.lower().endswith((".jpg", ".jpeg")) for image in seen.images.get(folder, ())):
            continue  # Photos make it a class.
        if (beside_images and _ANNOTATION_FOLDER.fullmatch(name)) or (
            name.endswith("annot") and folder[:-6] + "/" in names
        ):
            return f"annotations ({folder})"
    return None
