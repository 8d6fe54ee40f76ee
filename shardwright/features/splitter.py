"""The one way from a file to several samples, such as the tiles of a picture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from shardwright.containers.fields import Fields
from shardwright.errors import UsageError
from shardwright.features.base import Feature, LoadedRow, Needs
from shardwright.imaging.geometry import Geometry, Region
from shardwright.imaging.picture import Picture
from shardwright.manifest.rows import Row, UnitCount

if TYPE_CHECKING:
    from shardwright.features.collection import Features


class Unit(NamedTuple):
    """The part of a row's file that gives one sample."""

    number: int
    """A frame's number in its file. A tile is known by `tile`, and its number is not kept."""
    tile: Region | None = None
    """The part of the picture, if it is not all of it."""
    frame: Picture | None = None
    """The picture, if it is not the one that the file opens with."""
    time: float = 0.0


class Splitter(Feature, frozen=True, kw_only=True):
    """A feature that splits each row into units, and stores which unit a sample is.

    A file that is at fault must raise `Reject`. Its `encode` finds the unit in `loaded.unit` and
    `loaded.tile`.
    """

    units_name: ClassVar[str]
    """The plural that messages use for the units, such as "tiles"."""

    as_found: bool = False
    """The source is records that were split already."""

    @property
    def needs(self) -> Needs:
        return "pixels"

    def as_source(self) -> Self:
        return self.replace(as_found=True)

    def count(self, features: "Features", row: Row, paths: dict[str, str]) -> UnitCount:
        """Counts a row's units from its files' headers, for the planner.

        The count only sizes the shards. A row's last range has no end, so no unit is ever lost.
        """
        raise NotImplementedError

    def count_first(self, features: "Features", row: Row, paths: dict[str, str]) -> UnitCount:
        """Counts for the launcher's probe, which needs only a few units of a long file."""
        return self.count(features, row, paths)

    def open(self, features: "Features", loaded: LoadedRow, wanted: slice) -> Iterator[Unit]:
        """Yields a range of the row's units. Raises `Reject` where the row is at fault.

        Where only some units are damaged, it adds a sentence to `loaded.observed.losses` instead.
        """
        raise NotImplementedError

    def unit_of(self, key: str, fields: Fields) -> Unit:
        """Returns the unit that a stored sample was made from, without its `frame`."""
        raise NotImplementedError

    def place(self, key: str, fields: Fields) -> str:
        """Returns the text that tells a stored sample from the others of its row."""
        return str(self.unit_of(key, fields).number)

    def check_recipe(self, features: "Features") -> None:
        """Raises `UsageError` if it cannot split rows that have these features."""
        if len(features.in_role("picture")) != 1:  # A unit's frame would stand for all of them.
            raise UsageError(f"{self.units_name.capitalize()} need a recipe with one image.")

    def skips(self, features: "Features", loaded: LoadedRow, geometry: Geometry | None) -> bool:
        """True if the unit that is being encoded is to be left out as empty."""
        return False

    def can_be_cached(self, features: "Features") -> bool:
        """False if the same files may give other units when a row's cells change."""
        return True
