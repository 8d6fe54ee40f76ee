"""What a feature type may offer beyond the core. Having the methods is enough."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from shardwright.containers.fields import Fields
from shardwright.features.base import Feature, LoadedRow, Values
from shardwright.imaging.geometry import Geometry, Region, Size
from shardwright.imaging.picture import Picture
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import CellSurvey
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile


@runtime_checkable
class ReadsSideFiles(Protocol):
    def resolve(self, key: str, folder: str) -> Feature:
        """Takes in the files that it names, so that a stored recipe stands alone."""


@runtime_checkable
class FitsCells(Protocol):
    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        """What takes its place, given what the cells hold. It comes before `bind`."""


@runtime_checkable
class Inferred(Protocol):
    def infer(self, trials: Sequence[LoadedRow]) -> Feature | None:
        """Fills in what the first rows show. None if it is optional and they lack it."""


@runtime_checkable
class Geometric(Protocol):
    @property
    def max_pixels(self) -> int: ...

    def plan(self, key: str, loaded: LoadedRow) -> Sequence[Geometry | None]:
        """A geometry for each of the row's samples. None leaves stored pixels as they are."""

    def size_name(self) -> str:
        """The field `size` of shard names."""

    def for_preview(self, side: int) -> Feature:
        """Returns the feature, set to show the whole source."""


@runtime_checkable
class Tiled(Protocol):
    def extent(self, key: str, loaded: LoadedRow) -> tuple[Size, Region]:
        """Returns the picture's upright size, and the part of it that is cut into tiles."""


@runtime_checkable
class MayBeEmpty(Protocol):
    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        """Whether the tile shows nothing of it."""


@runtime_checkable
class Transcoded(Protocol):
    def transcode(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Fields:
        """The keys to change in `loaded.stored`, where records are given a new geometry."""


@runtime_checkable
class Resettable(Protocol):
    def as_source(self) -> Feature:
        """Returns the feature for records that are converted again, asking for no change."""


@runtime_checkable
class Measured(Protocol):
    def measure(self, key: str, loaded: LoadedRow) -> Array:
        """The values that `stats` describes, with bands last."""


@runtime_checkable
class Labelled(Protocol):
    def label_names(self, row: Row) -> list[str]: ...

    def label_numbers(self, key: str, fields: Fields) -> list[int]: ...


@runtime_checkable
class Renumbered(Protocol):
    def renumber(self, key: str, loaded: LoadedRow, labels: Mapping[int, str]) -> Fields:
        """The keys to change in `loaded.stored`, whose numbers stand for `labels`."""


@runtime_checkable
class NamesLabels(Protocol):
    def label_names(self, row: Row) -> list[str]:
        """Returns the row's labels that need a number."""


@runtime_checkable
class MayBeUnlabelled(Protocol):
    def lacks_label(self, row: Row) -> bool: ...


@runtime_checkable
class Tabulated(Protocol):
    def cell(self, key: str, fields: Fields) -> str:
        """Returns the feature's value as text, for a caption or a manifest."""


@runtime_checkable
class HasVocabulary(Protocol):
    @property
    def vocabulary(self) -> Vocabulary:
        """The feature's own labels, which are numbered apart from the dataset's."""


@runtime_checkable
class Outlined(Protocol):
    def uses_outlines(self) -> bool: ...


@runtime_checkable
class LabelledInText(Protocol):
    def label_texts(self, key: str, fields: Fields) -> list[str]:
        """Labels that are stored without a number."""


@runtime_checkable
class SizedByClasses(Protocol):
    def with_classes(self, classes: int) -> Feature: ...


@runtime_checkable
class Identifying(Protocol):
    def id_rank(self, key: str) -> int | None:
        """0 where it holds the row's own id, more where it probably does, else None."""


@runtime_checkable
class HasBoxes(Protocol):
    def table_settings(self) -> tuple[str | None, str, bool]:
        """The label column and the units of a table of boxes, and whether all are one class."""

    def table_rows(self, key: str, fields: Fields) -> list[dict[str, object]]: ...


@runtime_checkable
class DecodedInGraph(Protocol):
    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        """The same as `decode`, in graph ops."""


@runtime_checkable
class Rendered(Protocol):
    @property
    def is_padded(self) -> bool: ...

    def stored_picture(self, key: str, fields: Fields) -> Picture | None:
        """Not yet decoded, so that it can be decoded small. None if that saves nothing."""


@runtime_checkable
class Lossy(Protocol):
    def thumbnail(self, key: str, fields: Fields) -> bytes:
        """A few bytes that barely change with the codec's version."""


@runtime_checkable
class Drawn(Protocol):
    def draw(self, key: str, values: Values, tile: "Tile") -> None: ...


@runtime_checkable
class Extracted(Protocol):
    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        """A suffix, and the content of a file that holds the value."""
