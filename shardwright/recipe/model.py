"""A recipe: which features a record holds, and how rows become splits and shards."""

import collections
import math
import re
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from msgspec import Meta

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.containers.base import Compression
from shardwright.errors import UsageError, choices
from shardwright.features import features_type
from shardwright.features.collection import Features
from shardwright.manifest.split_names import usual_order
from shardwright.recipe import naming
from shardwright.runtime import limits
from shardwright.storage.text import UTF8

T = TypeVar("T")
Count = Annotated[int, Meta(ge=1)]


class _Section(msgspec.Struct, frozen=True, kw_only=True):
    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


class SourceSettings(_Section, frozen=True, kw_only=True):
    layout: str = "auto"
    columns: list[str] | None = None
    text_encoding: str = UTF8
    id: str | None = None
    range: Annotated[str, Meta(pattern=r"^\d*:\d*$")] | None = None
    limit: Count | None = None
    max_file_mb: Count = limits.FILE_MB
    sha256: str | None = None
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None
    duplicates: Literal["identical", "keep", "together", "drop"] = "identical"
    max_per_label: Count | None = None
    annotations: list[str] | None = None
    """The files or folders to take annotations from, where a folder holds several sets."""
    annotators: list[str] | None = None
    """Whose work counts where annotators disagree. The first who has seen an image wins."""

    def __post_init__(self) -> None:
        try:
            "".encode(self.text_encoding)
        except LookupError:
            raise ValueError(f"{self.text_encoding!r} is not a text encoding like cp1252") from None

    @property
    def finds_near_copies(self) -> bool:
        return self.duplicates in ("together", "drop")


class Labels(_Section, frozen=True, kw_only=True):
    file: str | None = None
    names: list[str | int] | dict[str, int] | None = None
    first: Annotated[int, Meta(ge=0)] = 0
    pbtxt: bool = False
    rename: dict[str, str] = {}

    def __post_init__(self) -> None:
        if both := self.rename.keys() & set(self.rename.values()):
            raise ValueError(f"{min(both)!r} is both an old and a new name. Rename in two runs")


class Splits(_Section, frozen=True, kw_only=True):
    column: str | None = None
    ratios: dict[str, Annotated[float, Meta(gt=0)]] | None = None
    folds: Annotated[int, Meta(ge=2, le=limits.SPLITS)] | None = None
    stratify: bool = False
    group: str | None = None
    rename: dict[str, str] = {}
    drop: list[str] = []

    def __post_init__(self) -> None:
        if self.ratios and self.folds:
            raise ValueError("give either split ratios or folds, not both")
        total = sum((self.ratios or {"": 1}).values())
        if abs(total - 1) > 0.011 and abs(total - 100) > 1.1:
            raise ValueError(f"the split ratios add up to {total:g}, not to 1 or 100")

    @property
    def shares(self) -> dict[str, float]:
        """Empty unless the recipe, and not the source, decides the splits."""
        ratios = self.ratios or {f"fold{fold}": 1.0 for fold in range(self.folds or 0)}
        total = math.fsum(ratios.values())
        return {name: ratios[name] / total for name in sorted(ratios, key=usual_order)}


class Shards(_Section, frozen=True, kw_only=True):
    name: str = naming.DEFAULT
    first: Annotated[int, Meta(ge=0)] = 0
    records: Count | None = None
    count: Count | dict[str, Count] | None = None
    min_records: Count = 1
    batch: Count | None = None
    shuffle: bool = True
    compression: Compression = "none"
    index: bool = False
    format: str = DEFAULT_FORMAT

    def __post_init__(self) -> None:
        naming.check(self.name)
        if self.format not in CONTAINERS:
            raise ValueError(f"{self.format!r} is not a format. {choices(self.format, CONTAINERS)}")
        if self.records and self.count:
            raise ValueError("give either the records of a shard or the number of shards, not both")
        if self.index and self.compression != "none":
            raise ValueError(
                "an index holds byte offsets, so it cannot be combined with compression"
            )


class Recipe(_Section, frozen=True, kw_only=True):
    features: Features
    seed: int = 0
    source: SourceSettings = SourceSettings()
    labels: Labels = Labels()
    splits: Splits = Splits()
    shards: Shards = Shards()

    def __post_init__(self) -> None:
        keys = collections.Counter(k for own in self.features.schemas.values() for k in own)
        if not keys:
            raise ValueError("a recipe needs at least one feature")
        if twice := [key for key, count in keys.items() if count > 1]:
            raise ValueError(f"two features write the key {twice[0]!r}")
        if (self.splits.stratify or self.splits.group) and not self.splits.shares:
            raise ValueError("stratify and group need split ratios (--split) or folds (--folds)")


def from_table(table: dict[str, Any], kind: type[T]) -> T:
    """A recipe, or a part of one. Absent keys get their defaults, and unknown ones are ignored."""

    def features(_: type, tables: Any) -> Features:
        return Features(msgspec.convert(tables, features_type()))

    return msgspec.convert(table, kind, dec_hook=features)


def allowed_rows(setting: str, rows: int, flag: str = "--max-rejected") -> int:
    """`setting` is a count such as 10 or a share such as 1%."""
    if re.fullmatch(r"\d+", setting):
        return int(setting)
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)%", setting) and float(setting[:-1]) <= 100:
        return int(float(setting[:-1]) * rows / 100 + 1e-9)
    raise UsageError(f"{flag} {setting!r} is neither a count like 10 nor a share like 1%.")
