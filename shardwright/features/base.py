"""The base of every feature type, and the row that it is given to encode."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import msgspec
import numpy as np

from shardwright.containers.fields import Field, Fields, Kind
from shardwright.errors import BadRecord, Reject
from shardwright.imaging.frames.video_file import Video
from shardwright.imaging.geometry import Geometry, Region, Size
from shardwright.imaging.picture import Picture
from shardwright.manifest.columns import Columns, fill
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import CellSurvey
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import limits

if TYPE_CHECKING:
    from shardwright.imaging.own_code import Code
    from shardwright.imaging.rasters import Raster

T = TypeVar("T")
Values = dict[str, Any]
Role = Literal["picture", "mask", "boxes", "label", "other"]
Needs = Literal["cells", "files", "pixels"]

_DTYPES: dict[Kind, Any] = {"bytes": object, "int64": np.int64, "float": np.float32}


class FieldSpec(msgspec.Struct, frozen=True):
    """One key of an Example, as one sample holds it."""

    kind: Kind
    count: int | None = 1
    """None where the number of values varies."""
    joined: int = 0
    """The size in bytes of each sample, if a batch joins its samples into one value."""
    meaning: str = ""
    """A word or two that say what the key stands for."""
    encoding: str = ""
    """The encoding of bytes that hold an array of this `dtype` and `shape`. A side of -1 varies."""
    dtype: str | None = None
    shape: Sequence[int] = ()


Shape = tuple[int, int, int]
"""A source picture's width and height as they are stored, and its EXIF orientation."""


class Observed(msgspec.Struct):
    """The things that encoding has noticed about one row, from which warnings are made."""

    warning_codes: frozenset[str] = frozenset()
    """output/warnings.py has the message for each."""
    mask_values: frozenset[int] = frozenset()
    boxes: int = 0
    units_left_out: int = 0
    losses: tuple[str, ...] = ()
    """Each says which of the row's units are lost to damage."""
    cropped: tuple[float, ...] = ()
    """For each sample in a bucket, the share of its picture that was cut off."""


class CachedImage(msgspec.Struct):
    """An earlier run's result for the same files, so that they need not be read or decoded."""

    samples: list[Fields]
    """Each sample's keys of the features that need files or pixels."""
    shapes: list[Shape]
    observed: Observed
    content: tuple[bytes, bytes, bytes] = (b"", b"", b"")
    """The digests of the files that it was made from, as the ledger has them."""


class LoadedRow(msgspec.Struct):
    """A row with the content of its files, with its record, or with its cached image."""

    row: Row
    files: dict[str, bytes] = {}
    vocabulary: Vocabulary = msgspec.field(default_factory=Vocabulary)
    problem: Reject | None = None
    stored: Fields = {}
    cached: CachedImage | None = None
    etags: list[str | None] = []
    paths: dict[str, str] = {}
    """The paths of its files, by the names that the row gives them."""
    rasters: dict[str, "Raster"] = {}
    """The files that are read a tile at a time. They are not in `files`."""

    videos: dict[str, Video] = {}
    """The videos that are read a range at a time. They are not in `files` either."""
    reads_videos: bool = False
    max_bytes: int = limits.FILE_MB << 20
    max_pixels: int = limits.PIXELS
    tile_size: int = 0
    code: "Code | None" = None
    is_annotated: bool = False
    """Boxes, masks or a target lie on the picture, so nothing may change its size without them."""

    unit: int = 0
    """The number of the tile or frame that is being encoded."""
    time: float = 0.0
    """The seconds at which that frame is shown."""
    tile: Region | None = None
    extent: Size | None = None
    """The size of the picture that `tile` is cut from."""
    frame: Picture | None = None
    """A splitter sets it to take the place of the picture that the file opens with."""
    pictures: dict[str, Picture] = {}
    """The opened picture of each image key. Features that need only cells find none here."""
    shapes: dict[str, Shape] = {}
    geometry_of_pair: Geometry | None = None
    """The geometry of a pair's image, which its target follows."""
    shared: dict[object, Any] = {}

    adjustments: list[tuple[str, str]] = []
    observed: Observed = msgspec.field(default_factory=Observed)
    file_observed: Observed | None = None
    """The part of `observed` that a later run cannot know without the files."""
    steps: list[tuple[str, Size]] | None = None
    """If this is a list, the size that the `code` gives is noted in it."""

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Returns a value that all of a row's tiles share, and makes it for the first."""
        if not self.tile_size:
            return make()
        if key not in self.shared:
            self.shared[key] = make()
        made: T = self.shared[key]
        return made

    def forget_pixels(self) -> None:
        self.pictures.clear()
        self.shared.clear()
        self.tile = self.extent = self.frame = None

    def require_extent(self, size: Size, name: str) -> None:
        if self.extent and size != self.extent:
            detail = "{} is {}x{}, and the image {}x{}.".format(name, *size, *self.extent)
            raise Reject("size_mismatch", f"{detail} Tiles need them of one size.")

    def has(self, name: str) -> bool:
        return name in self.files or name in self.rasters or name in self.videos

    def video(self, name: str) -> Video | None:
        """Returns the file of this name as a video, if it is one and frames were asked for."""
        if self.reads_videos and name in self.files:
            return Video.in_memory(name, self.files[name])
        return self.videos.get(name)

    def file(self, template: str) -> bytes:
        return self.files[fill(template, self.row)]

    def number(self, label: str) -> int:
        if label not in self.vocabulary.numbers:
            raise Reject("unknown_label", f"{label!r} is not among the labels.")
        return self.vocabulary.numbers[label]

    def name(self, label: str) -> str:
        return self.vocabulary.aliases.get(label, label)


class Review(msgspec.Struct):
    """The facts that validation has learnt about one sample so far."""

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
    has_empty_value: ClassVar[bool] = False
    """True if `empty_values` can stand in for the whole feature."""

    @property
    def needs(self) -> Needs:
        """Says what `encode` reads, and so whether an update may take its keys from the cache.

        Keys from `cells` are always made anew. Those from `files` must follow from the files and
        `cells()` alone. Those from `pixels` may also use `loaded.pictures` and `templates()`.
        """
        return "files" if self.suffixes and self.templates() else "cells"

    @property
    def role(self) -> Role:
        """Samples whose pictures agree are duplicates. An unlabelled split lacks the label."""
        return "other"

    def templates(self) -> list[str]:
        """The columns and templates that it reads."""
        return []

    def optional_templates(self) -> list[str]:
        """Those of its templates that name no file in some rows."""
        return []

    def cells(self) -> list[str]:
        """Other columns that it reads, where its templates name files."""
        return []

    def resolve(self, key: str, folder: str, encoding: str) -> "Feature":
        """Takes in the files that its settings name, so that a stored recipe stands alone."""
        return self

    def fit(self, key: str, survey: CellSurvey) -> dict[str, "Feature"]:
        """Returns the features that take its place, given what the cells hold."""
        return {key: self}

    def bind(self, columns: Columns) -> "Feature | None":
        """Chooses its columns. Returns None if it is optional and the source lacks them."""
        return self

    def infer(self, probes: Sequence[LoadedRow]) -> "Feature | None":
        """Fills in what the first rows show. Returns None if it is optional and they lack it."""
        return self

    def uses_outlines(self) -> bool:
        """True if it is drawn from the outlines of the source's objects."""
        return False

    def label_names(self, row: Row) -> list[str]:
        """Returns the row's labels that need a number."""
        return []

    def lacks_label(self, row: Row) -> bool:
        """True if the feature is a label, and the row has none."""
        return False

    def schema(self, key: str) -> dict[str, FieldSpec]:
        raise NotImplementedError

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        """Raises `Reject` where the row is at fault."""
        raise NotImplementedError

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        """True if the tile that is being encoded shows nothing of this feature."""
        return True

    def is_blank(self, key: str, fields: Fields) -> bool:
        """True if a stored picture has one value throughout, and so is no copy of any other."""
        return False

    def empty_values(self, key: str, fields: Fields) -> Fields:
        """Returns values for those of its keys that a record of another dataset lacks."""
        return {}

    def merged_with(self, key: str, other: "Feature") -> "Feature | None":
        """Returns a feature that describes the records of both, or None if there can be none."""
        return self if self.schema(key) == other.schema(key) else None

    def as_source(self) -> "Feature":
        """Returns the feature for records that are converted again, asking for no change."""
        return self

    def transcode(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Fields:
        """Returns the keys to change in `loaded.stored`, when records get a new geometry."""
        return {}

    def renumber(self, key: str, loaded: LoadedRow, labels: Mapping[int, str]) -> Fields:
        """Returns the keys to change in `loaded.stored`, whose numbers stand for `labels`."""
        return {}

    def decode(self, key: str, fields: Fields) -> Values:
        """Values that are more than the plain numbers or bytes of its fields."""
        return {}

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        """Does what `decode` does, in TensorFlow's graph ops."""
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
