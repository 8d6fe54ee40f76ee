"""The table that every source gives: named columns, and rows that say where they came from."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.features.base import Feature
from shardwright.features.collection import Features
from shardwright.manifest.columns import Columns
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import sniff
from shardwright.sources.blocks import Cuttable
from shardwright.sources.files import ANNOTATION_SUFFIXES, folder_of
from shardwright.storage import archives
from shardwright.storage.text import UTF8

_OF_TABLES = re.compile(r"/(annotations?|labels?|meta(data)?|csvs?|splits|lists)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A source as the user gave it."""

    location: str
    image_root: str | None = None
    allow_pickle: bool = False
    allow_private_hosts: bool = False
    earlier_root: str | None = None
    """The folder in which a finished conversion found the images. It settles a tie."""
    others: tuple[str, ...] = ()
    """Further datasets, which are merged with the first."""
    is_from_memory: bool = False
    """The user gave rows, and `location` is where we have saved them."""
    is_remote: bool = False
    """Other machines read it, so none of its files may lie on this one's disk."""

    text_encoding: str = UTF8

    def read_as(self, encoding: str) -> "Source":
        """Returns the source with all its text in this encoding, and the names in its zips too."""
        archives.read_names_as(encoding)
        return dataclasses.replace(self, text_encoding=encoding)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("seen", "heads")}

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.location)

    @functools.cached_property
    def folder(self) -> str:
        """The folder below any that only wrap it, or for a file the one with its images."""
        if self.is_folder:
            return sniff.unwrapped(self.location)
        folder = folder_of(self.files()[0])
        return folder_of(folder) if _OF_TABLES.search(folder) else folder

    @functools.cached_property
    def seen(self) -> sniff.Sniffed:
        return sniff.look(self.folder, self.text_encoding)

    @functools.cached_property
    def heads(self) -> dict[str, bytes]:
        """The first bytes of the files that may hold its annotations: for a file, its own."""
        if self.is_folder:
            return self.seen.heads
        path = self.files()[0]
        if not path.lower().endswith(ANNOTATION_SUFFIXES):
            return {}
        return {path[len(self.folder) :].lstrip("/"): sniff.head_of(path, self.text_encoding)}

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
    """The folder at which relative paths start."""
    vocabulary: Vocabulary | None = None
    warnings: list[Notice] = field(default_factory=list)
    """The list is complete once the rows have been read."""
    box_attributes: Sequence[str] | None = None
    """None where the rows have no boxes."""
    files: Sequence[str] = ()
    """Source files that a conversion could mistake for its own shards."""
    tables: Sequence[str] = ()
    """The manifests that the rows are read from."""
    splits_from: str = ""
    """Says where the `split` cells came from, if the layout made them."""
    keypoints: Sequence[str] = ()
    flip_idx: Sequence[int] = ()
    """The keypoint that each one becomes in a mirror."""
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
    label_columns: Sequence[str] = ()
    """The columns that the file itself declares to hold classes."""
    has_empty_masks: bool = False
    box_format: str = ""
    """The form in which the four numbers of a box were read, if another is conceivable."""
    has_caption_lists: bool = False
    kept: dict[str, Feature] = field(default_factory=dict)
    """The features for columns that the layout has made, which are stored without --keep."""

    def offered(self, source: str) -> Columns:
        return Columns(
            source,
            self.columns,
            self.box_attributes,
            self.keypoints,
            self.colours,
            self.inferred,
            self.flip_idx,
            self.has_empty_masks,
            self.has_caption_lists,
        )

    def peek(self, count: int = 200) -> list[Row]:
        head = list(itertools.islice(self.rows, count))
        if isinstance(self.rows, Cuttable):
            self.rows = Cuttable(itertools.chain(head, self.rows), self.rows.blocks)
        else:
            self.rows = itertools.chain(head, self.rows)
        return head


class Reading(NamedTuple):
    """A way in which a layout would read a source, as far as a bounded look shows."""

    files: frozenset[str]
    """The annotation files of the look that it would use, and the folders of masks."""
    kind: Literal["boxes", "masks", "labels", "pairs", "captions", "list"]
    """What it would take from them. A `list` only names the images."""
    recipe: str | None = None
    """The packaged recipe that keeps it all, where the default does not."""
    per_image: bool = False
    """Each image has an annotation file of its own name."""
    doubt: str = ""
    """Says why the folders may as well be classes."""
    otherwise: str = ""
    """Names the options for that case, if there is more to say than `--layout folders`."""
    yields_to: str = ""
    """The layout of which these files are a customary part."""


class Layout(NamedTuple):
    """One way in which people arrange their data. It has either `recognises` or `explains`."""

    recognises: Callable[[Source, Recipe], bool] | None
    """Tells a source that can be nothing else, as TFRecords are."""
    read: Callable[[Source, Recipe, str | None], Table]
    """Reads the source. Its last argument is a scratch folder, or None if there is none."""
    features: Callable[[Source], Features] | None = None
    """Returns the features of a source of records, which are transcoded."""
    explains: Callable[[Source, Recipe], Reading | None] | None = None
    """Says which files it would use and how, for comparing with the other layouts' readings."""
    claims: Callable[[str, bytes], bool] | None = None
    """Tells by a file's name and first bytes whether it belongs to this tool's export."""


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
