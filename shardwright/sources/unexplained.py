"""Finds annotations that no layout reads, so that their folder is not taken for plain classes."""

import collections
import re

from shardwright.manifest.split_names import is_usual_split
from shardwright.sources import pairing
from shardwright.sources.files import IMAGE_FOLDER, is_annotation, stem_of, suffix_of
from shardwright.sources.folders.class_tree import classes_among
from shardwright.sources.sniff import Sniffed
from shardwright.sources.table import Source
from shardwright.storage.text import UTF8, not_text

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
    if not what and (listed := _describing_unlabelled(seen, used)):
        return (
            f"{listed}, which describes images that lie in no class folder. Give that file as the "
            "source, or leave it unread:"
        )
    if not what:
        return None
    as_captions = (
        " --layout captions stores each text as a caption." if what.endswith(".txt") else ""
    )
    if source.text_encoding != UTF8:
        what = f"{what}, read as {source.text_encoding} like every text"
    return _not_supported(what) + as_captions


def known_kind(seen: Sniffed) -> str | None:
    """Says so if the folder is an export of a kind that is known and is not read."""
    return _not_supported(what) if (what := _known_kind(seen)) else None


def _not_supported(what: str) -> str:
    return f"{what}, in a layout that is not supported. {_REMEDY}"


def _known_kind(seen: Sniffed) -> str | None:
    for name, head in seen.heads.items():
        if (name.endswith(".json") and b'"segments_info"' in head) or "panoptic_" in name:
            return f"panoptic segments ({name})"
        if name.endswith(".txt") and _ORIENTED_BOX.match(head):
            return f"oriented boxes ({name})"
    return None


def _describing_unlabelled(seen: Sniffed, used: frozenset[str]) -> str | None:
    """Returns a file that names several such images, each with something beside its name."""
    bare = {n for folder, own in seen.images.items() if not classes_among([folder]) for n in own}
    for name, head in seen.heads.items() if bare and not used else ():
        text = head.decode()
        lines = (line for line in text.splitlines() if len(re.split(r"[\s,;:]+", line.strip())) > 1)
        named = {word for line in lines for word in re.findall(r"[\w.()-]+", line)} & bare
        is_list = is_usual_split(stem_of(name)) and name.endswith(".txt")
        if len(named) > 1 and is_annotation(name) and not (is_list or "submission" in name.lower()):
            return name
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
