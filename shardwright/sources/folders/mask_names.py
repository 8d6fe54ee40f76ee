"""Tells masks from images by their paths, and gives the two of a pair one stem."""

import posixpath
import re

from shardwright.sources.files import stem_of
from shardwright.sources.pairing import MASK_WORD, parts_of

_MASK_AFFIX = re.compile(
    r"(?:^|[_. -])((mask|seg|segmentation|gt|label|anno?|annotation)s?|gt(fine|coarse)_\w+)$"
    r"|(?<=.)[_. -]mask_?\d{1,2}$|^(mask|label|gt|seg)([_-]|(?=\d))",
    re.IGNORECASE,
)
_ANY_SUFFIX = re.compile(r"([_.-]\d*[a-z][a-z\d]*)$", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(
    r"(?:^|[_.-])(leftimg8bit|sat|image|img|rgb)$|_(training|test|0000)$|^(image|img)([_-]|(?=\d))",
    re.IGNORECASE,
)
# Beside the class masks, Cityscapes has pictures of them and masks of objects.
NOT_CLASSES = re.compile(r"gt(fine|coarse)_(color|instance\w+)\.\w+$|segmentationobject/", re.I)


def image_stems(name: str) -> list[str]:
    return [stem := stem_of(name), _IMAGE_AFFIX.sub("", stem, 1)]


def mask_stems(name: str) -> dict[str, str]:
    """The stems that its image may have, the likeliest first, each with what was taken off."""
    stems = {(stem := stem_of(name)): ""}
    for found in filter(None, (pattern.search(stem) for pattern in (_MASK_AFFIX, _ANY_SUFFIX))):
        stems.setdefault(stem[: found.start()] + stem[found.end() :], found[0].strip("_.- "))
    return stems


def has_mask_affix(name: str) -> bool:
    return bool(_MASK_AFFIX.search(stem_of(name)))


def has_mask_word(folder: str) -> bool:
    return any(map(MASK_WORD.search, parts_of(folder)))


def is_named_as_mask(name: str) -> bool:
    in_folder = has_mask_word(posixpath.dirname(name)) and not name.lower().endswith(
        (".jpg", ".jpeg")
    )
    return in_folder or has_mask_affix(name) or bool(NOT_CLASSES.search(name))


def own_folders(mask: str, image: str) -> list[str]:
    """Returns the folders on a mask's path that are not on its image's."""
    shared = set(posixpath.dirname(image).split("/"))
    return [part for part in posixpath.dirname(mask).split("/") if part and part not in shared]
