"""What every source gives: named columns, and rows that say where they came from."""

import bz2
import contextlib
import functools
import gzip
import itertools
import lzma
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, cast

import msgspec

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.features.collection import Features
from shardwright.manifest.columns import Columns
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe
from shardwright.sources import glance
from shardwright.sources.blocks import Cuttable


@dataclass(frozen=True)
class Source:
    """A source as the user gave it."""

    location: str
    image_root: str | None = None
    allow_pickle: bool = False
    allow_private_hosts: bool = False
    earlier_root: str | None = None
    """Where a finished conversion found the images, which settles a choice between folders."""
    others: tuple[str, ...] = ()
    """Further datasets, which are merged with the first."""
    is_from_memory: bool = False
    """The user gave rows, and `location` is where we have saved them."""
    is_remote: bool = False
    """Other machines read it, so none of its files may lie on this one's disk."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "seen"}

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.location)

    @functools.cached_property
    def folder(self) -> str:
        """The source's folder, below any that only wrap it, as those of a download do."""
        return glance.unwrapped(self.location)

    @functools.cached_property
    def seen(self) -> glance.Glance:
        return glance.look(self.folder)

    def files(self) -> list[str]:
        if paths := storage.matching(self.location):
            return paths
        raise UsageError(
            f"{self.location}: there is no such file or folder, and no file matches it."
        )


@dataclass
class Table:
    columns: list[str]
    rows: Iterator[Row]
    root: str
    """Where relative paths start."""
    vocabulary: Vocabulary | None = None
    warnings: list[str] = field(default_factory=list)
    """For the user. The list is complete once the rows have been read."""
    box_attributes: Sequence[str] | None = None
    """None where the rows have no boxes."""
    files: Sequence[str] = ()
    """Source files that a conversion could mistake for its own shards."""
    tables: Sequence[str] = ()
    """The manifests that the rows are read from."""
    splits_from: str = ""
    """Where a `split` cell that the layout made came from."""
    keypoints: Sequence[str] = ()
    flip_idx: Sequence[int] = ()
    """For each keypoint, the one that it becomes in a mirror."""
    colours: dict[str, int] | None = None
    colours_from: str = ""
    """Set where no file gave them."""
    inferred: dict[str, str] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    """The columns' names as they are written."""
    class_columns: Sequence[str] = ()
    unused_names: str = ""
    """A file that would name the labels, and is used only on request."""
    embedded: Sequence[str] = ()
    """The columns whose files lie inside the table."""
    spare: Sequence[str] = ()
    """The columns of a user's own that the layout has not used."""

    def offered(self, source: str) -> Columns:
        return Columns(
            source,
            self.columns,
            self.box_attributes,
            self.keypoints,
            self.colours,
            self.inferred,
            self.flip_idx,
        )

    def without_rows(self) -> "Table":
        """What the source says of itself, once its rows have been read."""
        return Table([], iter(()), "", warnings=self.warnings, splits_from=self.splits_from)

    def peek(self, count: int = 200) -> list[Row]:
        head = list(itertools.islice(self.rows, count))
        if isinstance(self.rows, Cuttable):
            self.rows = Cuttable(
                itertools.chain(head, self.rows), self.rows.blocks, self.rows.paths
            )
        else:
            self.rows = itertools.chain(head, self.rows)
        return head


class Layout(NamedTuple):
    """One way in which people arrange their data."""

    recognises: Callable[[Source, Recipe], bool]
    read: Callable[[Source, Recipe, str | None], Table]
    """Its last argument is a scratch folder, or None where only the first rows are tried."""
    features: Callable[[Source], Features] | None = None
    """For records, which bring their own features and are transcoded."""
    claims: Callable[[str, bytes], bool] | None = None
    """For an export of boxes: whether a file is one of its own, by its name and first bytes."""


@contextlib.contextmanager
def unpacked(path: str) -> Iterator[IO[bytes]]:
    openers: dict[str, Any] = {"gz": gzip.open, "xz": lzma.open, "bz2": bz2.open}
    opener = openers.get(path.lower().rpartition(".")[2], contextlib.nullcontext)
    try:
        with storage.at(path).open(path) as packed, opener(packed) as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} cannot be unpacked ({error}). Save it again.") from error


def cell_text(value: Any) -> str:
    """A typed cell as the text that a CSV file would hold."""
    if isinstance(value, str):
        return value.strip()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, list | tuple | dict):
        try:
            return msgspec.json.encode(value, enc_hook=cell_text).decode()
        except UnicodeEncodeError as error:
            return error.object  # Its row is rejected if the cell is needed.
    return str(value)
