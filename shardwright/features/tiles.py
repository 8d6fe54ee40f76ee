"""Cuts each row into tiles, and stores where each lay."""

from collections.abc import Iterator
from typing import Annotated, Self

from msgspec import Meta

from shardwright.containers.fields import Fields, ints
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review
from shardwright.imaging.geometry import Geometry, Region, Size, size_of_region
from shardwright.runtime import limits

_KEYS = ("x", "y", "width", "height", "source_width", "source_height")


class TileFeature(Feature, tag="tile", frozen=True, kw_only=True):
    size: Annotated[int, Meta(ge=1)]
    overlap: Annotated[int, Meta(ge=0)] = 0
    skip_empty: bool = False
    as_found: bool = False
    """The source is records that were cut already."""

    def __post_init__(self) -> None:
        if self.overlap >= self.size:
            raise ValueError("the overlap of tiles is in pixels, and must be less than their size")

    def as_source(self) -> Self:
        return self.replace(as_found=True)

    def grid(self, size: Size) -> Size:
        """How many tiles lie across and down."""
        across, down = (
            1 + max(0, -((self.size - side) // (self.size - self.overlap))) for side in size
        )
        return across, down

    def regions(self, whole: Region, wanted: slice) -> Iterator[Region]:
        """Row by row. The last of each is moved inwards, so that all are of one size."""
        (width, height), step = size_of_region(whole), self.size - self.overlap
        across, down = self.grid((width, height))
        if across * down > limits.TILES:
            detail = f"It would give {across * down:,} tiles. Make them larger, or overlap less."
            raise Reject("too_many_tiles", detail)
        wide, high = min(self.size, width), min(self.size, height)
        for number in range(across * down)[wanted]:
            left = whole[0] + min(number % across * step, width - wide)
            top = whole[1] + min(number // across * step, height - high)
            yield left, top, left + wide, top + high

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {
            f"{key}/{name}": FieldSpec("int64", meaning="in the source's pixels") for name in _KEYS
        }

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert loaded.tile and loaded.extent
        values = (*loaded.tile[:2], *size_of_region(loaded.tile), *loaded.extent)
        return {f"{key}/{name}": ints([value]) for name, value in zip(_KEYS, values, strict=True)}

    def region_in(self, key: str, fields: Fields) -> Region:
        x, y, width, height = (fields[f"{key}/{name}"].values[0] for name in _KEYS[:4])
        return x, y, x + width, y + height

    def check(self, key: str, fields: Fields, review: Review) -> None:
        left, top, right, bottom = self.region_in(key, fields)
        width, height = (fields[f"{key}/{name}"].values[0] for name in _KEYS[4:])
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise BadRecord("the tile lies outside its source", "wrong_size")
