"""Finds the masks in a bounded look: by their names, or else by their stems and their pixels."""

import collections
import contextlib
import functools
import itertools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image

from shardwright import storage
from shardwright.errors import Reject
from shardwright.imaging import binary_masks, decode
from shardwright.sources import pairing
from shardwright.sources.files import IMAGE_FOLDER, suffix_of
from shardwright.sources.folders import mask_names
from shardwright.sources.sniff import Sniffed
from shardwright.sources.table import Source

_NAMES_COMPARED, _GROUPS_OPENED, _FILES_OPENED = 200, 8, 3
_MOST_BYTES, _MOST_PIXELS, _MOST_COLOURS = 16 << 20, 25_000_000, 64
_LOSSY = (".jpg", ".jpeg")
_FLAWLESS = re.compile(r"good|ok|normal|no[_ -]?defects?|defect[_ -]?free|healthy", re.IGNORECASE)

Group = tuple[str, str]
"""A folder, and the suffix of some of its images."""


@dataclass
class Masks:
    folders: set[str] = field(default_factory=set)
    """The folders of the look that hold masks."""
    mixed: set[str] = field(default_factory=set)
    """Those that hold their images too."""
    folder_names: set[str] = field(default_factory=set)
    suffixes: set[str] = field(default_factory=set)
    """What marks the masks that only their pixels have given away."""
    doubt: str = ""


def search(source: Source) -> Masks:
    seen, found = source.seen, Masks()
    found.mixed = {folder for folder, names in seen.images.items() if _has_masks_beside(names)}
    found.folders = {*found.mixed, *_by_names(seen)}
    groups = collections.defaultdict[Group, list[str]](list)
    for folder in seen.images.keys() - found.folders:
        for name in seen.images[folder]:
            groups[folder, suffix_of(name)].append(folder + name)
    for mask, image in _by_pixels(source, groups):
        folder, own = mask[: mask.rfind("/") + 1], mask_names.own_folders(mask, image)
        found.folders.add(folder)
        if posixpath.dirname(mask) == posixpath.dirname(image):
            found.mixed.add(folder)
            found.suffixes.add(suffix_of(mask))
        elif own and not mask_names.has_mask_word(folder):
            found.folder_names.add(own[0])
            other = "/".join(mask_names.own_folders(image, mask)) or "images"
            if not IMAGE_FOLDER.fullmatch(other):
                found.doubt = f"for the images in {other}, or else a class of its own"
    return found


def is_flawless(folder: str) -> bool:
    """True for the class that needs no masks in a set of anomalies, as MVTec's `good` is."""
    return bool(_FLAWLESS.fullmatch(posixpath.basename(folder.rstrip("/"))))


def _has_masks_beside(names: list[str]) -> bool:
    if not any(map(mask_names.has_mask_affix, names[:100] + names[-100:])):
        return False
    masks = {name for name in names if mask_names.has_mask_affix(name)}
    stems = {stem for name in {*names} - masks for stem in mask_names.image_stems(name)}
    return 4 * sum(not stems.isdisjoint(mask_names.mask_stems(one)) for one in masks) >= len(names)


def _by_names(seen: Sniffed) -> Iterator[str]:
    """Yields the folders whose names, and whose files' names, match a folder of images."""
    of_masks = [folder for folder in seen.images if mask_names.has_mask_word(folder)]
    for images in (folder for folder in seen.images if of_masks and folder not in of_masks):
        place = pairing.place_of(images)
        # `face/` beside `face_mask/` may be two classes, and `train/` or `images/` may not.
        if place and not (pairing.IMAGE_WORD.search(images.lower()) or pairing.split_of(images)):
            continue
        stems = {stem for name in seen.images[images] for stem in mask_names.image_stems(name)}
        for masks in (folder for folder in of_masks if pairing.place_of(folder) == place):
            names = seen.images[masks][:_NAMES_COMPARED]
            named = (not stems.isdisjoint(mask_names.mask_stems(name)) for name in names)
            if {masks, images} & seen.cut_short or any(named):
                yield masks


def _by_pixels(source: Source, groups: dict[Group, list[str]]) -> Iterator[tuple[str, str]]:
    """Yields a mask and its image for each group whose files look like the masks of another's."""

    @functools.cache
    def stems(group: Group) -> dict[str, str]:
        names = groups[group][: 10 * _NAMES_COMPARED]
        return {stem: name for name in names for stem in mask_names.image_stems(name)}

    @functools.cache
    def first_masks(group: Group) -> dict[str, set[str]]:
        return {name: {*mask_names.mask_stems(name)} for name in groups[group][:_NAMES_COMPARED]}

    def pairs(masks: Group, images: Group) -> list[tuple[str, str]]:
        names, known = first_masks(masks), stems(images)
        found = ((name, known.keys() & own) for name, own in names.items())
        paired = [(name, known[min(own)]) for name, own in found if own]
        splits = {pairing.split_of(folder) for folder, _ in (masks, images)} - {""}
        if len(splits) > 1 or 2 * len(paired) < len(names):
            return []
        return paired[:: 1 + len(paired) // _FILES_OPENED][:_FILES_OPENED]

    def likelihood(group: Group) -> tuple[bool, bool, Group]:
        return not mask_names.has_mask_word(group[0]), group[1] in _LOSSY, group

    look = functools.cache(lambda name: _looks_like_a_mask(f"{source.folder}/{name}"))
    ordered = sorted(groups, key=likelihood)
    partners = (
        own
        for masks in ordered
        if (
            own := [
                found for one in reversed(ordered) if one != masks and (found := pairs(masks, one))
            ]
        )
    )
    for own in itertools.islice(partners, _GROUPS_OPENED):
        own.sort(key=lambda found: len(mask_names.own_folders(*found[0])))
        for found in own[:2]:
            mask, image = found[0]
            if not all(look(name)[0] for name, _ in found):
                break
            is_photo = not look(image)[0] or look(image)[2] > look(mask)[2]
            if is_photo and sorted(look(image)[1]) == sorted(look(mask)[1]):
                yield mask, image
                break


def is_a_mask(path: str) -> bool:
    return _looks_like_a_mask(path)[0]


def _looks_like_a_mask(path: str) -> tuple[bool, tuple[int, int], int]:
    """Also returns its size, and how many bands it has."""
    with contextlib.suppress(Reject, storage.Missing, storage.TooLarge, storage.Unreadable):
        image = decode.open_header(storage.at(path).read(path, _MOST_BYTES)[0])
        size, bands = image.size, len(image.getbands())
        if image.width * image.height > _MOST_PIXELS:
            return False, size, bands
        with decode.decoding():
            return _has_few_values(binary_masks.painted(image)), size, bands
    return False, (0, 0), 0


def _has_few_values(image: Image.Image) -> bool:
    is_lossy = image.format in ("JPEG", "MPO")
    most = min(_MOST_COLOURS, 2 + image.width * image.height // 8)
    if not is_lossy and (colours := image.convert("RGB").getcolors(most)):
        return len(colours) > 1 or image.mode not in ("RGB", "RGBA")
    image.draft(None, (512, 512))
    greys, is_grey = binary_masks.greys_of(image)
    return is_grey and binary_masks.levels_of(greys, is_lossy=is_lossy) != binary_masks.Levels.OTHER
