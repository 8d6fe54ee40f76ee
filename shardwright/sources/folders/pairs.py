"""Two folders of pictures with the same names, such as `LR` and `HR`, in any split."""

import collections
import contextlib
import functools
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator

import numpy as np

from shardwright import storage
from shardwright.errors import Filtered, Reject, UsageError, some
from shardwright.features.caption import CaptionFeature
from shardwright.imaging import arrays
from shardwright.imaging.decoders import open_picture
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.runtime.dtypes import Array
from shardwright.sources import caption_files, pair_names
from shardwright.sources.annotations import export
from shardwright.sources.annotations.voc_folders import with_train
from shardwright.sources.files import stem_of
from shardwright.sources.folders import class_folders, mask_search
from shardwright.sources.table import Layout, Reading, Source, Table

_NAMES_COMPARED, _PAIRS_OPENED, _MOST_BYTES = 200, 3, 32 << 20
_SCALE_FOLDER = re.compile(r"x\d{1,2}|\d{1,2}x")
_SIDE_IN_A_STEM = re.compile(
    r"[_-]?x\d[a-z]?$|(^|[_ .-])(lr|hr|lq|hq|gt|input|target|noisy|clean|blur|sharp|rgb|depth|a|b)"
    r"(?=[_ .-]|$)"
)

Key = tuple[str, ...]
"""All that a file's path says but its side: its split, its other folders, and its stem."""


class _Sides:
    """A folder's pictures by each name of a folder that they lie in."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_folder = collections.defaultdict(list)
        for name in names:
            self._by_folder[posixpath.dirname(name)].append(name)
        self._folders = collections.defaultdict(list)
        for folder in self._by_folder:
            for side in dict.fromkeys(_plain_parts(folder)):
                self._folders[side].append(folder)
        self.files = functools.cache(self._files)

    def folders(self, *sides: str) -> set[str]:
        return {folder for side in sides for folder in self._folders[side]}

    def pairs(self, image: str | None, target: str | None) -> list[tuple[str, str]]:
        """Returns the likeliest two sides, and any that are as likely."""
        given = [name and pair_names.plain(name) for name in (image, target)]
        image, target = (name if name in self._folders else None for name in given)
        # Of many classes, no two are worth comparing.
        named = [side for side in self._folders if pair_names.role_of(side) or side in given]
        sides = self._folders if len(self._folders) < 20 or image or target else named
        found = [
            pair
            for pair in pair_names.candidates(sides, image, target)
            if image or target or pair_names.are_usual(*pair) or self._are_all(pair)
        ]
        return pair_names.likeliest([pair for pair in found if self._match(*pair)])

    def _are_all(self, pair: tuple[str, str]) -> bool:
        return self.folders(*pair) >= self._by_folder.keys()

    def _match(self, one: str, other: str) -> bool:
        if not self.folders(one).isdisjoint(self.folders(other)):
            return False
        ours, theirs = self.files(one), self.files(other)
        return 2 * len(ours.keys() & theirs.keys()) > min(len(ours), len(theirs))

    def _files(self, side: str) -> dict[Key, list[str]]:
        found = collections.defaultdict(list)
        for folder in self._folders[side]:
            rest = (export.split_in(folder), *(one for one in _plain_parts(folder) if one != side))
            for name in self._by_folder[folder]:
                stem = stem_of(name).lower()
                found[*rest, _SIDE_IN_A_STEM.sub("", stem).strip("_ .-") or stem].append(name)
        return dict(found)


def _plain_parts(folder: str) -> list[str]:
    """`LR_bicubic/X4` is one name, since `HR` has no folder for the scale."""
    parts: list[str] = []
    for part in filter(None, map(pair_names.plain, folder.split("/"))):
        if parts and _SCALE_FOLDER.fullmatch(part) and pair_names.role_of(parts[-1]):
            parts[-1] += f"_{part}"
        else:
            parts.append(part)
    return parts


def _given(recipe: Recipe) -> tuple[str | None, str | None]:
    image, target = (
        next(iter(recipe.features[key].templates()), None) for key in recipe.features.pair or ()
    )
    return image, target


def _explains(source: Source, recipe: Recipe) -> Reading | None:
    if not source.is_folder or recipe.features.is_annotated:
        return None
    seen = source.seen.images.items()
    sides = _Sides(folder + name for folder, names in seen for name in names[:_NAMES_COMPARED])
    if not (pairs := sides.pairs(*_given(recipe) if recipe.features.pair else (None, None))):
        return None
    image, target = pairs[0]
    folders = frozenset(f"{folder}/" for folder in sides.folders(image, target))
    reading = Reading(folders, "pairs", "pairs", yields_to="manifest")
    if recipe.features.pair:
        return reading._replace(recipe=None)
    if pair_names.are_sure(image, target):
        return reading
    keys = sorted(sides.files(image).keys() & sides.files(target).keys())
    chosen = keys[:: max(1, len(keys) // _PAIRS_OPENED)][:_PAIRS_OPENED]
    paths = [[f"{source.folder}/{sides.files(s)[key][0]}" for s in pairs[0]] for key in chosen]
    is_usual, look_alike = pair_names.are_usual(image, target), _look_alike(paths)
    if not (is_usual or look_alike) or any(
        map(mask_search.is_a_mask, paths[0] if look_alike else ())
    ):
        return None
    if is_usual and look_alike:
        return reading
    if not look_alike and mask_search.search(source).folders:
        return None
    return reading._replace(doubt=f"in {image} and {target}, which may also be two classes")


def _look_alike(paths: list[list[str]]) -> bool:
    """True if each picture is much like its partner and unlike the others, but not a copy of it."""
    with contextlib.suppress(Reject, storage.Missing, storage.TooLarge):
        thumbnails = []
        for pair in paths:
            one, other = (storage.at(path).read(path, _MOST_BYTES)[0] for path in pair)
            thumbnails.append((_thumbnail(one), _thumbnail(other)))
            if one == other or thumbnails[-1][0] @ thumbnails[-1][1] < 0.8:
                return False
        ours, theirs = map(np.array, zip(*thumbnails, strict=True))
        distances = 1 - ours @ theirs.T
        own = distances.diagonal().copy()
        np.fill_diagonal(distances, 1)
        return len(paths) > 1 and bool((3 * own < distances.min(axis=1)).all())
    return False


def _thumbnail(data: bytes) -> Array:
    """Returns a few greys with a mean of 0 and a length of 1, so that brightness does not count."""
    picture = open_picture(data).in_grey()
    greys = picture.render(Geometry.plan(picture.size, picture.orientation, "12x12", False))
    centred = greys.ravel() - greys.mean()
    return np.asarray(centred / max(float(np.linalg.norm(centred)), 1))


def _read(source: Source, recipe: Recipe, scratch: str | None) -> Table:
    if not recipe.features.pair:
        raise UsageError(f"{source.location} holds pairs of pictures. --recipe pairs keeps both.")
    found, given = export.ExportFolder(source, recipe, "paired", "pairs"), _given(recipe)
    sides = _Sides([*found.images, *(n for n in found.names if n.endswith(arrays.SUFFIXES))])
    is_halved = given[1] in ("left", "right") or (given[0] and given[0] == given[1])
    pairs = sides.pairs(*given)
    if not pairs or (is_halved and pairs[0][1] != given[1]):  # Each file holds both pictures.
        return class_folders.read_classes(source, recipe, scratch)
    if len(pairs) > 1:
        options = (f"--image {shlex.quote(a)} --target {shlex.quote(b)}" for a, b in pairs)
        raise UsageError(
            f"{found.folder} can be paired in several ways. Choose: {some(options, 8)}."
        )
    images, targets = map(sides.files, pairs[0])
    # A side goes by the name that the user has given it, in any spelling.
    image_column, target_column = (
        column_name(name) if name and pair_names.plain(name) == side else side
        for name, side in zip(given, pairs[0], strict=True)
    )
    first_names = {key: (images.get(key) or targets[key])[0] for key in (images | targets)}
    splits = with_train({name: key[0] for key, name in first_names.items()})
    with_targets = {key[0] for key in targets}
    captions = None
    if recipe.features.having(CaptionFeature) and caption_files.in_look(source):
        pictures = [name for side in (targets, images) for own in side.values() for name in own]
        captions = caption_files.CaptionFiles(source, recipe, found.names, pictures)

    def row(key: Key) -> Row:
        ours, theirs, place = images.get(key, []), targets.get(key, []), first_names[key]
        made = Row(place, {"id": place, "image": "".join(ours[:1]), "split": splits[place]})
        made.cells |= {image_column: "".join(ours[:1]), target_column: "".join(theirs[:1])}
        if not theirs and key[0] == "test" and "test" not in with_targets:
            made.problem = Filtered("no_target", "No image of the test split has a target.")
        elif not (ours and theirs):
            lacking = pairs[0][bool(ours)]
            made.problem = Reject("missing_file", f"{lacking} has no picture of its name. Add it.")
        elif len(ours) + len(theirs) > 2:
            detail = f"{some([*ours, *theirs])} have one name. A manifest can say which are a pair."
            made.problem = Reject("ambiguous_image", detail)
        for name in (*ours, *theirs, *(captions.add(made, [*theirs, *ours]) if captions else ())):
            found.use(name)
        return made

    def rows() -> Iterator[Row]:
        yield from found.each(row, first_names)
        found.warnings += captions.warnings() if captions else ()

    # The pictures of another scale, or of a third folder, are named and do not stop the job.
    found.pictures = []
    table = found.table(rows(), export.FOLDERS if any(splits.values()) else "", None, None)
    others = [name for name in table.columns if name != "image"]
    table.columns = [*dict.fromkeys([image_column, target_column, *others])]
    table.inferred = {"image": image_column, "target": target_column}
    return captions.described(table) if captions else table


LAYOUT = Layout(None, _read, explains=_explains)
