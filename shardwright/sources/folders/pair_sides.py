"""Finds the two sides of pairs among a source's folders, and matches their pictures by name."""

import collections
import functools
import posixpath
import re
from collections.abc import Callable, Iterable

from shardwright.sources import pair_names
from shardwright.sources.annotations import export
from shardwright.sources.files import stem_of

_SCALE_FOLDER = re.compile(r"x\d{1,2}|\d{1,2}x")
_SIDE_IN_A_STEM = re.compile(
    r"[_-]?x\d[a-z]?$|(^|[_ .-])(lr|hr|lq|hq|gt|input|target|noisy|clean|blur|sharp|rgb|depth|a|b)"
    r"(?=[_ .-]|$)"
)
_SEPARATORS = "_ .-"

Key = tuple[str, ...]
"""All that a file's path says but its side: its split, its other folders, and its stem."""
Files = dict[Key, list[str]]


class Sides:
    """A folder's pictures by each name of a folder that they lie in."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_folder = collections.defaultdict(list)
        for name in names:
            self._by_folder[posixpath.dirname(name)].append(name)
        self._folders = collections.defaultdict(list)
        for folder in self._by_folder:
            for side in dict.fromkeys(_plain_parts(folder)):
                self._folders[side].append(folder)
        self._files = functools.cache(self._files_by_key)

    def folders(self, *sides: str) -> set[str]:
        return {folder for side in sides for folder in self._folders[side]}

    def example(self, side: str) -> str:
        return str(self._by_folder[self._folders[side][0]][0])

    def are_all(self, pair: tuple[str, str]) -> bool:
        """True if no picture lies outside these two sides."""
        return self.folders(*pair) >= self._by_folder.keys()

    def candidates(self, image: str | None, target: str | None) -> list[tuple[str, str]]:
        """Returns the sides that may be a pair by their own names, whatever their files' are."""
        given = [name and pair_names.plain(name) for name in (image, target)]
        image, target = (name if name in self._folders else None for name in given)
        # Of many classes, no two are worth comparing.
        named = [side for side in self._folders if pair_names.role_of(side) or side in given]
        sides = self._folders if len(self._folders) < 20 or image or target else named
        return [
            pair
            for pair in pair_names.candidates(sides, image, target)
            if (image or target or pair_names.are_usual(*pair) or self.are_all(pair))
            and self.folders(pair[0]).isdisjoint(self.folders(pair[1]))
        ]

    def pairs(self, image: str | None, target: str | None) -> list[tuple[str, str]]:
        """Returns the likeliest two sides whose pictures match, and any that are as likely."""
        found = self.candidates(image, target)
        return pair_names.likeliest([pair for pair in found if _mostly_match(*self.matched(*pair))])

    def matched(self, image: str, target: str) -> tuple[Files, Files]:
        """Returns both sides' files, so that partners have one key. The plainest rule wins ties."""
        ways = [(self._files(image, rule), self._files(target, rule)) for rule in _STEM_RULES]
        if pair_names.are_usual(image, target):
            ways.append((ways[0][0], _by_first_word(*ways[0])))
        return max(ways, key=lambda way: _count_pairs(*way))

    def _files_by_key(self, side: str, rule: Callable[[str, str], str]) -> Files:
        found = collections.defaultdict(list)
        for folder in self._folders[side]:
            rest = (export.split_in(folder), *(one for one in _plain_parts(folder) if one != side))
            for name in self._by_folder[folder]:
                stem = stem_of(name).lower()
                found[*rest, rule(stem, side) or stem].append(name)
        return dict(found)


def _as_it_is(stem: str, _side: str) -> str:
    return stem


def _without_a_usual_side(stem: str, _side: str) -> str:
    return _SIDE_IN_A_STEM.sub("", stem).strip(_SEPARATORS)


def _without_its_folder(stem: str, side: str) -> str:
    """`low/low0001` belongs to `normal/normal0001`."""
    return stem.removeprefix(side).removesuffix(side).strip(_SEPARATORS)


_STEM_RULES = (_as_it_is, _without_a_usual_side, _without_its_folder)


def _by_first_word(images: Files, targets: Files) -> Files:
    """`hazy/12_1_0.9` and `hazy/12_2_0.7` both belong to `clear/12`."""
    wanted = {key: (*key[:-1], key[-1].partition("_")[0]) for key in images}
    shared = {key: targets[own] for key, own in wanted.items() if own in targets}
    taken = {*wanted.values()}
    return shared | {key: names for key, names in targets.items() if key not in taken}


def _count_pairs(images: Files, targets: Files) -> int:
    return sum(len(images[key]) == len(targets[key]) == 1 for key in images.keys() & targets.keys())


def _mostly_match(images: Files, targets: Files) -> bool:
    return 2 * len(images.keys() & targets.keys()) > min(len(images), len(targets))


def _plain_parts(folder: str) -> list[str]:
    """`LR_bicubic/X4` is one name, since `HR` has no folder for the scale."""
    parts: list[str] = []
    for part in filter(None, map(pair_names.plain, folder.split("/"))):
        if parts and _SCALE_FOLDER.fullmatch(part) and pair_names.role_of(parts[-1]):
            parts[-1] += f"_{part}"
        else:
            parts.append(part)
    return parts
