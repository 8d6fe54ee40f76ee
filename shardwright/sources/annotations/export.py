"""The base of annotation tools' layouts: a folder's files, and an account of those unused."""

import collections
import posixpath
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from shardwright import storage
from shardwright.errors import Reject, UsageError
from shardwright.features.boxes import BoxesFeature
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Box, Outline, Row
from shardwright.manifest.split_names import split_of_list
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import sniff
from shardwright.sources.files import is_junk, unused
from shardwright.sources.table import Layout, Source, Table

T = TypeVar("T")
Claims = Callable[[str, bytes], bool]

FOLDERS, FILES = "the folders' names", "the names of the files and their folders"
KEEP_THEM = "--recipe instances keeps them"
_SIDE_FOLDER = re.compile(r"(?<![^/])((jpeg)?images?|imgs?|annotations?|labels?|xmls?)/", re.I)


class ExportFolder:
    """Names are relative to the folder."""

    def __init__(self, source: Source, recipe: Recipe, title: str) -> None:
        self.folder, self.title = source.folder, title
        self.keeps_shapes = bool(recipe.features.outlined)
        self.names = {name: None for name in storage.walk(self.folder) if not is_junk(name)}.keys()
        self.images = [name for name in self.names if name.lower().endswith(IMAGE_SUFFIXES)]
        self.warnings: list[Notice] = []
        self._used: set[str] = set()
        self._notes: list[tuple[str, str]] = []
        self._by_stem = collections.defaultdict(list)
        for name in self.images:
            self._by_stem[_place(name)].append(name)

    def read(self, name: str) -> bytes:
        self.use(name)
        return storage.read(f"{self.folder}/{name}").removeprefix(b"\xef\xbb\xbf")

    def use(self, name: str) -> None:
        self._used.add(name)

    def note(self, code: str, what: str) -> None:
        """Counts one of something that the user should know of, such as "points were not used"."""
        self._notes.append((what, code))

    def shaped(self, box: Box, outlines: Sequence[Outline]) -> Box:
        if outlines and not self.keeps_shapes:
            self.note("shapes_unused", f"outline(s) were stored as their boxes. {KEEP_THEM}")
        return box._replace(outlines=tuple(outlines)) if self.keeps_shapes else box

    def each(self, work: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
        return parallel.fetch(work, names) if storage.at(self.folder).slow else map(work, names)

    def claimed(self, suffix: str, claims: Claims, stems: Container[str] = ()) -> list[str]:
        """A file with one of `stems` is taken without a look."""

        def is_own(name: str) -> bool:
            return name[: -len(suffix)] in stems or claims(
                name, sniff.head_of(f"{self.folder}/{name}")
            )

        names = [name for name in self.names if name.lower().endswith(suffix)]
        own = [name for name, ok in zip(names, self.each(is_own, names), strict=True) if ok]
        if not own:
            raise UsageError(f"{self.folder} holds no {self.title} file. Check --layout.")
        return own

    def by_split(self, names: list[str]) -> dict[str, str]:
        """Returns the split of each file, for files that each describe a whole split."""
        found: dict[str, str] = {}
        for name in names:
            if (other := found.setdefault(split_of_list(name), name)) != name:
                raise UsageError(
                    f"{self.folder} holds {other} and {name}, and their names do not tell their "
                    "splits apart. Move away the one that is not meant."
                )
        return found

    def image_beside(self, annotation: str, stated: str) -> str:
        """The image of an annotation file's own name, or else the one that it states."""
        stated = stated.replace("\\", "/")
        folder, base = posixpath.dirname(annotation), posixpath.basename(stated)
        alike = self._by_stem.get(_place(annotation)) or [
            name
            for name in self._by_stem.get(_place(posixpath.join(folder, base)), ())
            if name.endswith(base)
        ]
        exact = [name for name in alike if posixpath.basename(name) == base]
        if len(alike) > 1 and len(exact) != 1:
            raise Reject("ambiguous_image", f"It may describe {' or '.join(alike)}. Rename one.")
        return (exact or alike or [posixpath.normpath(posixpath.join(folder, stated))])[0]

    def image_named(self, name: str, folders: Sequence[str]) -> str:
        """The one image of that name in any of these folders."""
        paths = [posixpath.normpath(posixpath.join(f, name.replace("\\", "/"))) for f in folders]
        found = [path for path in dict.fromkeys(paths) if path in self.names]
        if len(found) > 1:
            raise Reject("ambiguous_image", f"It may describe {' or '.join(found)}. Remove one.")
        return (found or paths)[0]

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
            names = [name for name in self.names if name not in self._used]
            self.warnings += unused(names, f"are no part of the {self.title} export")

        columns = ["id", "image", "split"] if splits_from else ["id", "image"]
        table = Table(columns, accounted(), self.folder, vocabulary, self.warnings, attributes)
        table.splits_from = splits_from
        return table


def box_around(points: Iterable[Sequence[float]], label: str, place: str) -> Box:
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not (name := label_name(label)):
        raise Reject("missing_label", f"{place} has no label. Give it one.")
    return Box((min(xs), min(ys), max(xs), max(ys)), name, place, {})


def numbered(names: Mapping[int, str], recipe: Recipe, file: str) -> Vocabulary | None:
    """`names` count from 0, and the result from the recipe's first label."""
    if repeated := [name for name, uses in collections.Counter(names.values()).items() if uses > 1]:
        raise UsageError(f"{file} names the class {repeated[0]!r} twice. Rename one.")
    numbers = {name: number + recipe.labels.first for number, name in names.items()}
    return Vocabulary.of(numbers) if names else None


def layout(read: Callable[[Source, Recipe, str | None], Table], claims: Claims) -> Layout:
    return Layout(
        lambda s, r: s.is_folder and bool(r.features.having(BoxesFeature)), read, None, claims
    )


def _place(name: str) -> str:
    """Equal for `images/train/a.jpg`, `annotations/train/a.xml` and `train/a.json`."""
    return _SIDE_FOLDER.sub("", posixpath.splitext(name)[0])
