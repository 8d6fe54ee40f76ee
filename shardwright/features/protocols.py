"""The abilities that several feature types offer. A type has one if it has its methods."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from shardwright.containers.fields import Fields
from shardwright.features.base import LoadedRow, Values
from shardwright.imaging.geometry import Region, Size
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile


@runtime_checkable
class Tiled(Protocol):
    def extent(self, key: str, loaded: LoadedRow) -> tuple[Size, Region]:
        """Returns the picture's upright size, and the part of it that is cut into tiles."""


@runtime_checkable
class Measured(Protocol):
    def measure(self, key: str, loaded: LoadedRow) -> Array:
        """Returns the values that `stats` describes, with bands last."""


@runtime_checkable
class Labelled(Protocol):
    def label_numbers(self, key: str, fields: Fields) -> list[int]:
        """Returns the numbers of a stored sample's labels."""


@runtime_checkable
class Tabulated(Protocol):
    def cell(self, key: str, fields: Fields) -> str:
        """Returns the feature's value as text, for a caption or a manifest."""


@runtime_checkable
class Identifying(Protocol):
    def id_rank(self, key: str) -> int | None:
        """Returns 0 if the key holds the row's own id, more if it probably does, else None."""


@runtime_checkable
class Drawn(Protocol):
    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        """Adds the feature to a sample's cell in a preview."""


@runtime_checkable
class Extracted(Protocol):
    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        """Returns a suffix, and the content of a file that holds the value."""
