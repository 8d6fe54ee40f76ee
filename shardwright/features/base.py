"""The core of every feature type. protocols.py has what one may add."""

import collections
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import msgspec
import numpy as np

from shardwright.containers.fields import Field, Fields, Kind
from shardwright.errors import BadRecord, Reject
from shardwright.imaging.geometry import Geometry, Region, Size
from shardwright.imaging.picture import Picture
from shardwright.manifest.columns import Columns, fill
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import limits

if TYPE_CHECKING:
    from shardwright.imaging.own_code import Code
    from shardwright.imaging.rasters import Raster

T = TypeVar("T")
Values = dict[str, Any]
Role = Literal["picture", "mask", "boxes", "label", "other"]

_DTYPES: dict[Kind, Any] = {"bytes": object, "int64": np.int64, "float": np.float32}


class FieldSpec(msgspec.Struct, frozen=True):
    """One key of an Example, as one sample holds it."""

    kind: Kind
    count: int | None = 1
    """None where the number of values varies."""
    joined: int = 0
    """In a batch, samples of this many bytes are joined into one value."""
    meaning: str = ""
    """What it stands for, in a word or two."""
    encoding: str = ""
    """Of bytes that hold an array, whose `dtype` and `shape` follow. -1 is a side that varies."""
    dtype: str | None = None
    shape: Sequence[int] = ()


class LoadedRow(msgspec.Struct):
    """A row with the content of its files, or of its record."""

    row: Row
    files: dict[str, bytes] = {}
    vocabulary: Vocabulary = msgspec.field(default_factory=Vocabulary)
    problem: Reject | None = None
    stored: Fields = {}
    stamps: list[str | None] = []
    pictures: dict[str, Picture] = {}
    """Opened while the geometry is planned, so that encoding need not open them again."""
    adjustments: list[tuple[str, str]] = []
    remarks: list[str] = []
    """Counted over the whole job, for the warnings in writing/doubts.py."""
    kept: list[Fields] = []
    """For each sample, the keys that an earlier version made from the same files."""
    shapes: list[tuple[int, int, int]] = []
    file_remarks: list[str] = []
    """With `shapes`, what a later version cannot know without the files."""
    paths: dict[str, str] = {}
    """Where its files lie, by the names that the row gives them."""
    origin: str = ""
    """Names its files in a message."""
    max_bytes: int = limits.FILE_MB << 20
    max_pixels: int = limits.PIXELS
    rasters: dict[str, "Raster"] = {}
    """In place of `files`, those that are read a tile at a time."""
    tile_size: int = 0
    tile: Region | None = None
    extent: Size | None = None
    """The tile that is being encoded, and the size of what it is cut from."""
    shared: dict[object, Any] = {}
    code: "Code | None" = None
    is_annotated: bool = False
    """Boxes or masks lie on the picture, so nothing may change its size without moving them."""
    steps: list[tuple[str, Size]] | None = None
    """Where it is set, the size that the `code` gives is noted in it."""

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What all of a row's tiles need is made for the first."""
        if not self.tile_size:
            return make()
        if key not in self.shared:
            self.shared[key] = make()
        made: T = self.shared[key]
        return made

    def forget_pixels(self) -> None:
        self.pictures.clear()
        self.shared.clear()
        self.tile = self.extent = None

    def require_extent(self, size: Size, name: str) -> None:
        if self.extent and size != self.extent:
            detail = "{} is {}x{}, and the image {}x{}.".format(name, *size, *self.extent)
            raise Reject("size_mismatch", f"{detail} Tiles need them of one size.")

    def has(self, name: str) -> bool:
        return name in self.files or name in self.rasters

    def file(self, template: str) -> bytes:
        return self.files[fill(template, self.row)]

    def number(self, label: str) -> int:
        if label not in self.vocabulary.numbers:
            raise Reject("unknown_label", f"{label!r} is not among the labels.")
        return self.vocabulary.numbers[label]

    def name(self, label: str) -> str:
        return self.vocabulary.aliases.get(label, label)


class Review(msgspec.Struct):
    """What validation has learnt about one sample so far."""

    vocabulary: Vocabulary
    pixel_classes: Vocabulary
    """The vocabulary again, unless it belongs to labels or boxes."""
    size: Size | None = None
    tallies: dict[tuple[str, str], int] = msgspec.field(
        default_factory=lambda: collections.defaultdict(int)
    )
    """Counts by table and entry, such as ("boxes", "cat")."""

    def require_label(self, number: int) -> None:
        if self.vocabulary.numbers and number not in self.vocabulary.names:
            raise BadRecord(f"{number} is not one of the dataset's labels", "label_range")


class Feature(msgspec.Struct, tag_field="type", frozen=True, kw_only=True):
    """`key` is the feature's name in the recipe, and its main key in the Example."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """Set where its templates name files, which are then fetched for it."""
    needs_geometry: ClassVar[bool] = False
    from_files_alone: ClassVar[bool] = False
    """Equal files give equal keys, so an update may copy them."""

    @property
    def role(self) -> Role:
        """Samples whose pictures agree are duplicates. An unlabelled split lacks the label."""
        return "other"

    def templates(self) -> list[str]:
        """The columns and templates that it reads."""
        return []

    def cells(self) -> list[str]:
        """Other columns that it reads, where its templates name files."""
        return []

    def bind(self, columns: Columns) -> "Feature | None":
        """Chooses its columns. None if it is optional and the source lacks them."""
        return self

    def schema(self, key: str) -> dict[str, FieldSpec]:
        raise NotImplementedError

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        """Raises `Reject` where the row is at fault."""
        raise NotImplementedError

    def decode(self, key: str, fields: Fields) -> Values:
        """Values that are more than the plain numbers or bytes of its fields."""
        return {}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        """Raises `BadRecord`. The fields are known to fit the schema."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def plain_value(held: Field | None, spec: FieldSpec) -> Any:
    """A scalar for a field of one value, or else a vector."""
    values = held.values if held else []
    if spec.count == 1:
        return values[0] if spec.kind == "bytes" else _DTYPES[spec.kind](values[0])
    return np.array(values, _DTYPES[spec.kind])
