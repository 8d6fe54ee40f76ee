"""Tells masks from images by their paths, and gives the two of a pair one key."""

import functools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardwright.manifest.split_names import split_name, split_of_list
from shardwright.sources.sniff import Sniffed

_MASK_FOLDER = re.compile(
    r"(?<![a-z])(masks?|labels?|anno(tations?)?|ann_dir|trimaps?|ground[_ -]?truths?"
    r"|gt(fine|coarse)?|seg(mentation)?s?(class|_masks?|_maps?)?)(?![a-z])|(annot|masks)$"
)
_IMAGE_FOLDER = re.compile(r"(?<![a-z])(img_dir|(jpeg)?images?|imgs?|leftimg8bit)(?![a-z])")
_MASK_AFFIX = re.compile(
    r"[_.-]((mask|seg|segmentation|gt|label|anno?)s?|gt(fine|coarse)_\w+)$|^(mask|label|gt|seg)[_-]",
    re.IGNORECASE,
)
_ANY_SUFFIX = re.compile(r"([_.-][a-z]+)$", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(r"[_.-](leftimg8bit|sat|image|img|rgb)$|^(image|img)[_-]", re.IGNORECASE)
# Beside the class masks, Cityscapes has pictures of them and masks of objects.
NOT_CLASSES = re.compile(r"gt(fine|coarse)_(color|instance\w+)\.\w+$|segmentationobject/", re.I)


class Place(NamedTuple):
    """Alike for `train/images/`, `masks/train/` and `trainannot/`."""

    folder: str
    mask_word: str


@functools.lru_cache(1024)
def place_of(folder: str) -> Place:
    parts, words = [], []
    for part in folder.lower().split("/"):
        words += [found[0] for found in _MASK_FOLDER.finditer(part)]
        rest = _IMAGE_FOLDER.sub("", _MASK_FOLDER.sub("", part)).strip("_- ")
        if rest:
            parts.append(split_name(rest))
    return Place("/".join(parts), "_".join(words))


def split_of(name: str) -> str:
    parts = place_of(posixpath.dirname(name)).folder.split("/")
    return next(filter(None, map(split_of_list, parts)), "")


def image_stems(name: str) -> list[str]:
    stem = posixpath.splitext(posixpath.basename(name))[0]
    return [stem, _IMAGE_AFFIX.sub("", stem, 1)]


def mask_stems(name: str) -> dict[str, str]:
    """The stems that its image may have, the likeliest first, each with what was taken off."""
    stem = posixpath.splitext(posixpath.basename(name))[0]
    stems = {stem: ""}
    for found in filter(None, (pattern.search(stem) for pattern in (_MASK_AFFIX, _ANY_SUFFIX))):
        stems.setdefault(stem[: found.start()] + stem[found.end() :], found[0].strip("_.-"))
    return stems


def has_mask_affix(name: str) -> bool:
    return bool(_MASK_AFFIX.search(posixpath.splitext(posixpath.basename(name))[0]))


def mask_folders(seen: Sniffed) -> list[str]:
    """Folders of masks whose names, and whose files' names, match a folder of images."""

    def is_plain(folder: str) -> bool:
        """`face/` beside `face_mask/` may be two classes, and `train/` or `images/` may not."""
        rest = place_of(folder).folder.rpartition("/")[2]
        return not rest or bool(_IMAGE_FOLDER.search(folder.lower()) or split_of(f"{folder}x"))

    return [
        masks
        for masks, images in _paired_folders(seen)
        if place_of(masks).folder == place_of(images).folder and is_plain(images)
    ]


def possible_mask_folders(seen: Sniffed) -> list[str]:
    """Returns the folders that may hold masks, of which only the files' names match."""
    return [masks for masks, _ in _paired_folders(seen)]


def _paired_folders(seen: Sniffed) -> Iterator[tuple[str, str]]:
    of_masks = [folder for folder in seen.images if place_of(folder).mask_word]
    for images in (folder for folder in seen.images if of_masks and folder not in of_masks):
        stems = {stem for name in seen.images[images] for stem in image_stems(name)}
        for masks in of_masks:
            named = (not stems.isdisjoint(mask_stems(name)) for name in seen.images[masks][:200])
            if {masks, images} & seen.cut_short or any(named):
                yield masks, images


def mixed_folders(seen: Sniffed) -> list[str]:
    """Folders in which many images have a mask beside them."""

    def is_mixed(names: list[str]) -> bool:
        stems = {stem for name in names if not has_mask_affix(name) for stem in image_stems(name)}
        masks = (name for name in names if has_mask_affix(name))
        return 4 * sum(not stems.isdisjoint(mask_stems(name)) for name in masks) >= len(names)

    ends = {folder: names[:100] + names[100:][-100:] for folder, names in seen.images.items()}
    return [
        f
        for f, names in ends.items()
        if any(map(has_mask_affix, names)) and is_mixed(seen.images[f])
    ]
