"""`dataset.json`: written last, it marks a dataset complete and says what it holds."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from shardwright import storage
from shardwright.containers import CONTAINERS, DEFAULT_FORMAT, format_by_name
from shardwright.dataset.tables import VERSION_1_FEATURES
from shardwright.errors import DataError, some
from shardwright.features import FEATURE_TYPES, tag_of
from shardwright.features.collection import Features
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe, from_table
from shardwright.storage.base import Checksum

FILE_NAME = "dataset.json"
WORK_FOLDER = ".shardwright"
FORMAT_VERSION = 1
GREY = "grey"


class ShardEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    records: int
    samples: int
    size: int
    crc32c: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{8}$")]
    buckets: tuple[str, ...] = ()
    bucket_order: str = ""
    """With aspect buckets, the sizes of its images, and which of those each sample has."""

    @property
    def checksum(self) -> Checksum:
        return self.size, int(self.crc32c, 16)


class SplitEntry(msgspec.Struct):
    records: int
    samples: int
    labelled: bool
    labels: dict[str, int]
    shards: list[ShardEntry]


class RowCounts(msgspec.Struct, omit_defaults=True):
    read: int
    written: int
    rejected: int
    filtered: int
    samples: int | None = None
    """Set where the written rows did not each give one sample."""


class Metadata(msgspec.Struct, dict=True, omit_defaults=True, kw_only=True):
    """Format 1. A key that a reader does not know is ignored, unless `requires` says otherwise."""

    format_version: int
    requires: list[str] = []
    rows: RowCounts
    reasons: dict[str, dict[str, int]]
    """How often each reason stands in rejected.csv, filtered.csv and adjusted.csv."""
    recipe_table: dict[str, Any] = msgspec.field(name="recipe")
    features_table: dict[str, Any] = msgspec.field(name="features")
    splits: dict[str, SplitEntry]
    vocabulary: dict[str, int]
    files: list[str]
    """The dataset's files other than shards."""
    kept_splits: bool = False
    """Set where the source and the recipe alone would give other splits."""
    retired_labels: dict[str, int] = {}
    """The classes that were merged into others. No other label gets their numbers."""
    appended: bool = False
    """Set where it also holds rows of earlier sources."""

    @functools.cached_property
    def recipe(self) -> Recipe:
        return from_table(self.recipe_table, Recipe)

    @functools.cached_property
    def features(self) -> Features:
        return from_table(self.features_table, Features)

    @property
    def labels(self) -> Vocabulary:
        return Vocabulary.of(self.vocabulary)

    def fingerprint(self) -> tuple[str, str]:
        """Digests of which shards these are, and of what their numbers and splits mean."""
        shards = sorted(shard.checksum for split in self.splits.values() for shard in split.shards)
        parts = (shards, [self.vocabulary, self.splits])
        which, meaning = (hashlib.sha256(msgspec.json.encode(p, order="sorted")) for p in parts)
        return which.hexdigest(), meaning.hexdigest()

    def file_names(self) -> set[str]:
        return {*self.files, *(s.name for split in self.splits.values() for s in split.shards)}


class Unfinished(DataError):
    """A conversion has begun here and not ended."""


class Unsupported(DataError):
    """The dataset is valid, but needs something that this reader lacks."""


class _Versioned(msgspec.Struct):
    format_version: int
    requires: list[str] = []


def requirements(feature_types: Iterable[str], formats: Iterable[str]) -> list[str]:
    """Returns the names of what a reader must understand beyond format 1."""
    features = {f"feature:{tag}" for tag in feature_types if tag not in VERSION_1_FEATURES}
    return sorted(features | {f"container:{name}" for name in formats if name != DEFAULT_FORMAT})


def is_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/")


def is_dataset(folder: str) -> bool:
    """True if a conversion wrote here, whether it finished or not."""
    if storage.exists(f"{folder}/{WORK_FOLDER}/settings.json"):
        return True
    if not storage.exists(path := f"{folder}/{FILE_NAME}"):
        return False
    try:
        keys = msgspec.json.decode(data := storage.read(path), type=dict[str, msgspec.Raw])
    except (msgspec.MsgspecError, UnicodeError):  # Beside shards, it is ours and damaged.
        return b'"format_version"' in data or any(map(format_by_name, storage.children(folder)))
    return "format_version" in keys or {"splits", "vocabulary"} <= keys.keys()


def load(folder: str) -> Metadata:
    path = f"{folder}/{FILE_NAME}"
    try:
        data = storage.read(path)
    except storage.Missing:
        raise Unfinished(
            f"{folder} has no {FILE_NAME}, so it is not a finished dataset. "
            "Run its `shardwright convert` again to finish it."
        ) from None
    try:
        _require_understood(path, msgspec.json.decode(data, type=_Versioned))
        found = msgspec.json.decode(data, type=Metadata)
        _ = found.recipe, found.features
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise DataError(f"{path} is damaged, or not Shardwright's: {error}.") from error
    if not all(map(is_inside, found.file_names())):
        raise DataError(f"{path} names a file outside the dataset.")
    return found


def _require_understood(path: str, found: _Versioned) -> None:
    if found.format_version > FORMAT_VERSION:
        raise Unsupported(
            f"{path} is in format {found.format_version}. Upgrade Shardwright to open it."
        )
    if unknown := set(found.requires) - set(
        requirements([*map(tag_of, FEATURE_TYPES), GREY], CONTAINERS)
    ):
        raise Unsupported(
            f"{path} requires {some(sorted(unknown))}. Upgrade Shardwright, or first import the "
            "code that adds it."
        )


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"
