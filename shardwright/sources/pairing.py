"""Lets images and their annotation files find each other by stem, in folders of any name."""

import collections
import functools
import posixpath
import re
from collections.abc import Callable, Iterable

from shardwright.manifest.split_names import split_name, split_of_list
from shardwright.sources.files import stem_of

MASK_WORD = re.compile(
    r"(?<![a-z])(masks?|labels?|anno(t|tation)?s?|ann_dir|trimaps?|ground[_ -]?truths?"
    r"|gt(fine|coarse)?|seg(mentation)?s?(class|_masks?|_maps?)?)(?![a-z])|(annot|masks)$"
)
IMAGE_WORD = re.compile(
    r"(?<![a-z])(img_dir|(jpe?g)?images?|imgs?|leftimg8bit|rgb|photos?|pictures?|pics?)(?![a-z])"
)
_OF_NNUNET = re.compile(r"(images|labels)(tr|ts)(?=/|$)")
_FORMAT_WORD = re.compile(r"(?<![a-z])(xmls?|jsons?|txts?)(?![a-z])")

Place = tuple[str, ...]


def parts_of(folder: str) -> list[str]:
    """nnU-Net writes `imagesTr` and `labelsTs` for the images of train and the labels of test."""
    spelled = _OF_NNUNET.sub(
        lambda m: f"{m[1]}_{'train' if m[2] == 'tr' else 'test'}", folder.lower()
    )
    return spelled.split("/")


@functools.lru_cache(1 << 14)
def place_of(folder: str) -> Place:
    """Returns a folder without the words that only say what it holds.

    So it is equal for `train/images`, `masks/train` and `trainannot`.
    """
    parts = parts_of(folder)
    rests = (_FORMAT_WORD.sub("", IMAGE_WORD.sub("", MASK_WORD.sub("", part))) for part in parts)
    return tuple(split_name(rest) for one in rests if (rest := one.strip("_- ")))


@functools.lru_cache(1 << 14)
def split_of(folder: str) -> str:
    return next(filter(None, map(split_of_list, place_of(folder))), "")


@functools.lru_cache(1 << 14)
def words_of(place: Place) -> frozenset[str]:
    return frozenset(map(split_name, re.findall(r"[^\W\d_]+|\d+", " ".join(place))))


class Images:
    """A folder's images, for looking up those that an annotation may describe."""

    def __init__(
        self, names: Iterable[str], stems: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        self._by_stem = collections.defaultdict[str, dict[Place, list[str]]](dict)
        self._places = collections.defaultdict[str, set[Place]](set)
        self._most_shared: dict[Place, int] = {}
        for name in names:
            place = place_of(posixpath.dirname(name))
            for stem in {*stems(name)} if stems else (stem_of(name),):
                self._by_stem[stem].setdefault(place, []).append(name)
            for word in words_of(place):
                self._places[word].add(place)

    def of(self, stem: str, folder: str) -> list[str]:
        """Returns the images of a stem in the folders that are most like an annotation's.

        An image of another split never counts. Neither does one in a less alike folder where a
        more alike one lacks it, since `cat/1.xml` does not describe `dog/1.jpg`.
        """
        place, found = place_of(folder), self._by_stem.get(stem, {})
        if place in found or not found:
            return found.get(place, [])
        words, split, wanted = words_of(place), split_of(folder), self._shared_at_most(place)
        fitting = {
            own: len(words_of(own) - words)
            for own, names in found.items()
            if len(words_of(own) & words) == wanted
            and (not split or split_of(posixpath.dirname(names[0])) in (split, ""))
        }
        fewest = min(fitting.values(), default=0)
        return [name for own, other in fitting.items() if other == fewest for name in found[own]]

    def _shared_at_most(self, place: Place) -> int:
        if place not in self._most_shared:
            sharing = (own for word in words_of(place) for own in self._places.get(word, ()))
            self._most_shared[place] = max(collections.Counter(sharing).values(), default=0)
        return self._most_shared[place]


def rival_folders(images: dict[str, list[str]]) -> list[str]:
    """Returns the folders whose files describe the same images. `images` has those of each file."""
    holders = collections.defaultdict[str, set[str]](set)
    for file, own in images.items():
        if len(own) == 1:
            holders[own[0]].add(posixpath.dirname(file))
    return sorted({folder for own in holders.values() if len(own) > 1 for folder in own})


def is_chosen(name: str, chosen: Iterable[str]) -> bool:
    """True if a file has one of these names, or lies in a folder that has."""
    path = f"/{name}/".casefold()
    given = (posixpath.normpath(one.replace("\\", "/")).strip("/").casefold() for one in chosen)
    return any("/" not in name if one == "." else f"/{one}/" in path for one in given)
