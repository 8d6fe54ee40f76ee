"""The base of annotation tools' layouts: a folder's files, and an account of those unused."""

import collections
import functools
import posixpath
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar
from xml.etree import ElementTree

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Box, Outline, Row
from shardwright.manifest.split_names import split_of_folder, split_of_list
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import accounting, pairing, sniff
from shardwright.sources.annotations.voc_folders import with_train
from shardwright.sources.files import stem_of, suffix_of
from shardwright.sources.folders import mask_names, split_lists
from shardwright.sources.table import Layout, Reading, Source, Table
from shardwright.storage.text import UTF8, not_text, read_as_utf8, to_utf8

T = TypeVar("T")
Item = TypeVar("Item")
Claims = Callable[[str, bytes], bool]

FOLDERS, FILES = "the folders' names", "the names of the files and their folders"
KEEP_THEM = "--recipe instances keeps them"
_MOST_STRAYS = 2


class ExportFolder:
    """Names are relative to the folder."""

    def __init__(self, source: Source, recipe: Recipe, title: str, layout: str) -> None:
        self.source, self.recipe, self.folder = source, recipe, source.folder
        self.title, self._layout = title, layout
        self.keeps_shapes = bool(recipe.features.outlined)
        listed = accounting.without_outputs(list(storage.walk(self.folder)))
        self.names = dict.fromkeys(listed).keys()
        self.images = [name for name in self.names if name.lower().endswith(IMAGE_SUFFIXES)]
        self.pictures = [name for name in self.images if not mask_names.is_named_as_mask(name)]
        """The images that are no masks, and so need an annotation."""
        self.warnings: list[Notice] = []
        self._used: set[str] = set()
        self._notes: list[tuple[str, str]] = []

    @functools.cached_property
    def by_stem(self) -> pairing.Images:
        return pairing.Images(self.images)

    @functools.cached_property
    def _image_folders(self) -> set[str]:
        return {posixpath.dirname(name) for name in self.images}

    def read(self, name: str) -> bytes:
        """Returns one image's annotation file as UTF-8."""
        try:
            return to_utf8(self.read_bytes(name), self.source.text_encoding)
        except UnicodeError:
            raise Reject("not_text", f"In {name}, {not_text(self.source.text_encoding)}") from None

    def read_whole(self, name: str) -> bytes:
        """Returns a file that describes many images as UTF-8."""
        self.use(name)
        return read_as_utf8(f"{self.folder}/{name}", self.source.text_encoding)

    def read_bytes(self, name: str) -> bytes:
        self.use(name)
        return storage.read(f"{self.folder}/{name}")

    def head(self, name: str) -> bytes:
        return sniff.head_of(f"{self.folder}/{name}", self.source.text_encoding)

    def use(self, name: str) -> None:
        self._used.add(name)

    def note(self, code: str, what: str) -> None:
        """Counts one of something that the user should know of, such as "points were not used"."""
        self._notes.append((what, code))

    def shaped(self, box: Box, outlines: Sequence[Outline]) -> Box:
        if outlines and not self.keeps_shapes:
            self.note("shapes_unused", f"outline(s) were stored as their boxes. {KEEP_THEM}")
        return box._replace(outlines=tuple(outlines)) if self.keeps_shapes else box

    def each(self, work: Callable[[Item], T], names: Iterable[Item]) -> Iterator[T]:
        return parallel.fetch(work, names) if storage.at(self.folder).slow else map(work, names)

    def candidates(self, suffix: str) -> list[str]:
        """Returns the files of a suffix that --annotations allows, or else the source file."""
        if not self.source.is_folder:
            return [path[len(self.folder) :].lstrip("/") for path in self.source.files()]
        names = [name for name in self.names if name.lower().endswith(suffix)]
        chosen = self.recipe.source.annotations or []
        if suffix == ".txt":  # There a file's name chooses YOLO's settings or its list of classes.
            chosen = [one for one in chosen if one not in self.names]
        if not chosen:
            return names
        if not (names := [name for name in names if pairing.is_chosen(name, chosen)]):
            raise UsageError(
                f"--annotations: {self.folder} has no {suffix} file in {some(chosen)}."
            )
        return names

    def claimed(self, suffix: str, claims: Claims, *, per_image: bool = False) -> list[str]:
        """With `per_image`, a damaged file among an export's is a row to reject, and no stray."""
        names = self.candidates(suffix)
        if per_image:
            own = self._in_claimed_folders(names, claims)
        else:
            heads = zip(names, self.each(self.head, names), strict=True)
            own = [name for name, head in heads if claims(name, head)]
        if not own:
            raise UsageError(f"{self.folder} holds no {self.title} file. Check --layout.")
        return own

    def _in_claimed_folders(self, names: list[str], claims: Claims) -> list[str]:
        """Takes the files that have an image without a look, but for a few of each folder."""
        images = {name: self.by_stem.of(stem_of(name), posixpath.dirname(name)) for name in names}
        paired, rivals = [name for name in names if images[name]], pairing.rival_folders(images)
        foreign = {folder for folder in rivals if not self._holds(folder, paired, claims)}
        paired = [name for name in paired if posixpath.dirname(name) not in foreign]
        if rivals := pairing.rival_folders({name: images[name] for name in paired}):
            options = some(f"--annotations {shlex.quote(folder or '.')}" for folder in rivals)
            raise UsageError(
                f"Several folders in {self.folder} describe the same images. Choose: {options}"
            )
        rest = [name for name in names if not images[name]]
        heads = zip(rest, self.each(self.head, rest), strict=True)
        own = {*paired, *(name for name, head in heads if claims(name, head))}
        return [name for name in names if name in own]

    def _holds(self, folder: str, names: list[str], claims: Claims) -> bool:
        inside = [name for name in names if posixpath.dirname(name) == folder]
        return any(claims(name, self.head(name)) for name in inside[:: 1 + len(inside) // 8])

    def by_split(self, names: list[str]) -> dict[str, str]:
        """Returns the split of each file, for files that each describe many images.

        Two files of one split must have been chosen, unless each lies with images of its own.
        """
        splits, places = {name: split_of_list(name) for name in names}, dict[object, str]()
        for name, split in () if self.recipe.source.annotations else splits.items():
            home = self._home_of(name)
            if (other := places.setdefault((split, home), name)) != name and self.source.is_folder:
                options = [f"--annotations {shlex.quote(one)}" for one in (other, name)]
                raise UsageError(
                    f"{self.folder} holds {other} and {name}, and their names do not tell their "
                    f"splits apart. Choose {' or '.join(options)}, or give that option for each "
                    "file that is meant."
                )
        return splits

    def splits_of(self, names: list[str]) -> dict[str, str]:
        """Returns the split of each image's annotation file: its own folder's, or its image's."""

        def split(name: str) -> str:
            images = self.by_stem.of(stem_of(name), folder := posixpath.dirname(name))
            return split_in(folder) or next((split_in(posixpath.dirname(n)) for n in images), "")

        return with_train({name: split(name) for name in names})

    def _home_of(self, name: str) -> str:
        """Returns the nearest folder above a file that has images somewhere below it."""
        folder = posixpath.dirname(name)
        while folder and not any(f"{one}/".startswith(f"{folder}/") for one in self._image_folders):
            folder = posixpath.dirname(folder)
        return folder

    def image_beside(self, annotation: str, stated: str) -> str:
        """The image of an annotation file's own name, or else the one that it states."""
        stated = stated.replace("\\", "/")
        folder, base = posixpath.dirname(annotation), posixpath.basename(stated)
        alike = self.by_stem.of(stem_of(annotation), folder) or [
            name for name in self.by_stem.of(stem_of(base), folder) if name.endswith(base)
        ]
        exact = [name for name in alike if posixpath.basename(name) == base]
        if len(alike) > 1 and len(exact) != 1:
            raise Reject("ambiguous_image", f"It may describe {' or '.join(alike)}. Rename one.")
        return (exact or alike or [posixpath.normpath(posixpath.join(folder, stated))])[0]

    def image_named(self, name: str, folders: Sequence[str], annotation: str) -> str:
        """The one image of that name in these folders or, if they hold no image, in any other."""
        name = name.replace("\\", "/")
        paths = [posixpath.normpath(posixpath.join(folder, name)) for folder in folders]
        found = [path for path in dict.fromkeys(paths) if path in self.names]
        homes = map(posixpath.dirname, paths)
        if not (found or self.source.image_root) and self._image_folders.isdisjoint(homes):
            near = posixpath.join(posixpath.dirname(annotation), split_of_list(annotation))
            near = posixpath.join(near, posixpath.dirname(name))
            alike = self.by_stem.of(stem_of(name), near)
            found = [one for one in alike if posixpath.basename(one) == posixpath.basename(name)]
        if len(found) > 1:
            detail = f"It may describe {' or '.join(found[:3])}. Choose with --image-root."
            raise Reject("ambiguous_image", detail)
        return name if self.source.image_root and not self.source.is_folder else (found or paths)[0]

    def table(
        self,
        rows: Iterable[Row],
        splits_from: str,
        vocabulary: Vocabulary | None = None,
        attributes: Sequence[str] | None = (),
    ) -> Table:
        """Rows have the cells `image` and `split`, and may have an `id`.

        `splits_from` is empty where there are no splits.
        """

        def accounted() -> Iterator[Row]:
            for row in rows:
                row.cells.setdefault("id", row.cells["image"] or row.place)
                self.use(row.cells["image"])
                yield row
            counts = collections.Counter(self._notes)
            self.warnings += (
                Notice(code, f"{count:,} {what}.") for (what, code), count in sorted(counts.items())
            )
            self._account()

        columns = ["id", "image", "split"] if splits_from else ["id", "image"]
        table = Table(columns, accounted(), self.folder, vocabulary, self.warnings, attributes)
        table.splits_from = splits_from
        if self.source.is_folder:
            self._used.update(
                split_lists.apply(self.source, table, "image", self.source.text_encoding)
            )
        return table

    def require_explained(self, left: Iterable[str], total: int, what: str) -> None:
        accounting.require_explained(self.source, self.recipe, self._layout, left, total, what)

    def _account(self) -> None:
        if self.source.image_root or not self.source.is_folder:
            return
        bare = (name for name in self.pictures if name not in self._used)
        self.require_explained(bare, len(self.pictures), "images without an annotation")
        names = [name for name in self.names if name not in self._used]
        self.warnings += accounting.unused(names, f"are not part of the {self.title} export")


def split_in(folder: str) -> str:
    """Returns the split that a folder's path names, as `train_images/` and `val2017/` do."""
    return split_of_folder(f"{folder}/") or pairing.split_of(folder)


def box_around(points: Iterable[Sequence[float]], label: str, place: str) -> Box:
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not (name := label_name(label)):
        raise Reject("missing_label", f"{place} has no label. Give it one.")
    return Box((min(xs), min(ys), max(xs), max(ys)), name, place, {})


def numbered(names: Mapping[int, str], recipe: Recipe) -> Vocabulary | None:
    """`names` count from 0, and the result from the recipe's first label."""
    numbers = {name: number + recipe.labels.first for number, name in names.items()}
    return Vocabulary.of(numbers) if names else None


def joined(vocabularies: Iterable[Vocabulary | None]) -> Vocabulary | None:
    """Joins the class lists of several files by name. The first one's numbers stay."""
    found = [one for one in vocabularies if one]
    return functools.reduce(Vocabulary.extended, found) if found else None


def xml_root(data: bytes, encoding: str) -> ElementTree.Element:
    """XML declares its own encoding, which holds unless the user names one."""
    return ElementTree.fromstring((data if encoding == UTF8 else data.decode(encoding)).lstrip())


def claimed_in(source: Source, claims: Claims) -> frozenset[str]:
    return frozenset(name for name, head in source.heads.items() if claims(name, head))


def layout(
    read: Callable[[Source, Recipe, str | None], Table], claims: Claims, *, per_image: bool = False
) -> Layout:
    """Makes the layout of a tool's export of boxes, which has a file for each image or for many."""

    def explains(source: Source, _recipe: Recipe) -> Reading | None:
        files = claimed_in(source, claims)
        if not files or (per_image and (not source.is_folder or _are_strays(source, files))):
            return None
        return Reading(files, "boxes", "detection", per_image=per_image)

    return Layout(None, read, explains=explains, claims=claims)


def _are_strays(source: Source, files: frozenset[str]) -> bool:
    """True for a file or two among many images, and for files that no image is named after."""
    seen = source.seen
    if seen.cut_short or not seen.images:
        return False
    among_images = all(name[: name.rfind("/") + 1] in seen.images for name in files)
    is_text = all(name.lower().endswith(".txt") for name in files)  # A few numbers prove little.
    if among_images and is_text and seen.stems.isdisjoint(map(stem_of, files)):
        return True
    suffix = suffix_of(min(files))
    alike = sum(suffix_of(name) == suffix for names in seen.others.values() for name in names)
    return max(len(files), alike) <= _MOST_STRAYS and 20 * alike < sum(
        map(len, seen.images.values())
    )
