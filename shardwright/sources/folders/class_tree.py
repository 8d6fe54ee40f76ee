"""Tells which folders are wrappers, which are splits, and which are classes."""

import itertools
import re
from collections.abc import Iterable

from shardwright import storage
from shardwright.manifest.split_names import is_usual_split, split_name, split_of_list
from shardwright.sources.files import IMAGE_FOLDER, is_wanted, subfolders
from shardwright.storage import archives

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?|pred(ict(ion)?)?)(?![a-z])"
)
_OTHER_SPLIT = re.compile(r"fold|dev|eval|extra|holdout|pred|unlabel|unsup|test|val|train", re.I)
_OF_IMAGES = re.compile(rf"^({IMAGE_FOLDER.pattern})$|images[_-]?(part)?[_-]?\d+$", re.IGNORECASE)
_WRAPPER_WORD = re.compile(
    r"image|img|photo|picture|(?<![a-z])(videos?|clips)$|(?<![a-z])(pics?|data(set)?s?|files?|frames?|raw|all|archive|download"
    r"s?|export|jpe?gs?|pngs?|tiffs?|dcim|originals?|resized|samples?|scans?|input|main|master"
    r"|unlabell?ed|unknown|new folder|untitled folder)(?![a-z])|[a-z][_ -]\d{3}",
    re.IGNORECASE,
)


def classes_among(folders: Iterable[str]) -> set[str]:
    """Returns the classes that the layout of class folders would make of these folders."""
    parts = ([p for p in f.split("/") if p and not split_of_list(p)] for f in folders)
    return {found[0] for found in parts if found and not _OF_IMAGES.search(found[0])}


class Tree:
    """Paths are relative, and end in a slash. With `literal`, no name is read into."""

    def __init__(self, folder: str, suffixes: tuple[str, ...], *, literal: bool) -> None:
        self._folder, self._suffixes = folder, suffixes
        self._root = self._below_wrappers("", set())
        self._root += "" if literal else self._lone_wrappers(self._root)
        tops = subfolders(self._path(self._root))
        self.splits = self._usual_splits(tops) or ({} if literal else self._affixed_splits(tops))
        further = (top for top in tops if self.splits and _OTHER_SPLIT.search(top))
        self.splits = {top: top for top in further if self._holds(self._root + top)} | self.splits
        starts = {top: f"{self._root}{top}/" for top in self.splits}
        classes = {
            name
            for start in (self._below_wrappers(start, set()) for start in starts.values())
            if len(self._holders(start)) > 1
            for name in subfolders(self._path(start))
        }
        self._starts = {
            top: start if literal else self._below_wrappers(start, classes)
            for top, start in starts.items()
        }
        for top, start in () if literal else list(self._starts.items()):
            if (lone := self._lone_wrappers(start)).partition("/")[0] not in classes:
                self._starts[top] += lone
        self.has_splits_in_classes = not (literal or self.splits) and self._are_split_inside(tops)
        others = (t for t in tops if t not in self.splits and not _OTHER_SPLIT.search(t))
        flat = (top for top in others if self._has_files(f"{self._root}{top}/"))
        like_classes = list(itertools.islice(flat, 2)) if self.splits else []
        self.doubtful = [*like_classes, *self.splits] if len(like_classes) > 1 else []

    @property
    def has_classes(self) -> bool:
        starts = [*self._starts.values(), *([] if self.splits else [self._root])]
        others = (top for top in subfolders(self._path(self._root)) if top not in self.splits)
        return any(map(self._holders, starts)) or any(self._holds(self._root + t) for t in others)

    def wrappers(self) -> list[str]:
        inner = (start for top, start in self._starts.items() if start != f"{self._root}{top}/")
        return ([self._root] if self._root else []) + list(inner)[:3]

    def folders_of(self, name: str) -> list[str]:
        """Returns a file's split, if there are splits, and then its class."""
        parts = name[len(self._root) :].split("/")[:-1]
        if self.has_splits_in_classes and parts:
            return [parts[1] if parts[1:] and is_usual_split(parts[1]) else "", parts[0]]
        if self.has_splits_in_classes:
            return []
        if not (parts and parts[0] in self.splits):
            return parts
        return [self.splits[parts[0]], *name[len(self._starts[parts[0]]) :].split("/")[:-1]]

    def _lone_wrappers(self, start: str) -> str:
        """Returns the folders that hold all images below `start`, if no name is a class's.

        One class beside no other is rare, so a name need only look like a place for images, repeat
        the name above it, or be an archive's top folder.
        """
        here = start
        while len(below := self._holders(here)) == 1 and not self._has_files(here):
            name, above = below[0], self._path(here).rpartition("/")[2]
            is_packed = archives.is_named_so(self._path(here))
            if is_usual_split(name) or not (
                _WRAPPER_WORD.search(name) or is_packed or name.lower() == above.lower()
            ):
                break
            here += f"{name}/"
        return here[len(start) :]

    def _are_split_inside(self, tops: list[str]) -> bool:
        """True for `cat/train`, `cat/val`, `dog/train` and so on."""
        inner = [subfolders(self._path(self._root + top)) for top in self._holders(self._root)]
        return (
            len(tops) > 1
            and bool(inner)
            and all(own and all(map(is_usual_split, own)) for own in inner)
        )

    def _usual_splits(self, tops: list[str]) -> dict[str, str]:
        named = [top for top in tops if is_usual_split(top) and self._holds(self._root + top)]
        others = (self._holds(self._root + top) for top in tops if not is_usual_split(top))
        # Beside `bus` and `car`, one folder `train` of images is a class.
        if len(named) == 1 and any(others) and not subfolders(self._path(self._root + named[0])):
            return {}
        return {top: top for top in named}

    def _affixed_splits(self, tops: list[str]) -> dict[str, str]:
        """`seg_train` and `seg_test` are splits. `bullet train` and `test tube` are not."""
        words = {top: _SPLIT_WORD.search(top.lower()) for top in tops}
        if any(self._holds(self._root + top) for top, word in words.items() if not word):
            return {}
        splits = {top: split_name(word[0]) for top, word in words.items() if word}
        alike = len({_SPLIT_WORD.sub("*", top.lower()) for top in splits}) == 1
        distinct = len(set(splits.values())) == len(splits) > 1
        nested = (not self._has_files(f"{self._root}{top}/") for top in splits)
        return splits if distinct and (alike or all(nested)) else {}

    def _below_wrappers(self, start: str, classes: set[str]) -> str:
        here = sure = start
        while len(below := self._holders(here)) == 1 and not self._has_files(here):
            name, parent = below[0], here[:-1].rpartition("/")[2]
            if name in classes:
                return sure
            if not start and is_usual_split(name):
                return here
            here += f"{name}/"
            if start and (name.lower() == parent.lower() or IMAGE_FOLDER.fullmatch(name)):
                sure = here
        branches = len(below) > 1 and (any(map(is_usual_split, below)) or not self._has_files(here))
        return here if branches else sure

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}".rstrip("/")

    def _holders(self, here: str) -> list[str]:
        """The first two folders below that hold a file that is wanted."""
        below = (name for name in subfolders(self._path(here)) if self._holds(here + name))
        return list(itertools.islice(below, 2))

    def _has_files(self, here: str) -> bool:
        names = storage.at(self._folder).first_children(self._path(here))
        return any(is_wanted(name, self._suffixes) for name in names)

    def _holds(self, here: str) -> bool:
        below = (is_wanted(name, self._suffixes) for name in storage.walk(self._path(here)))
        return self._has_files(here) or any(below)
