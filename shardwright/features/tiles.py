"""Cuts each row into tiles, and stores where each lay."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from shardwright import storage
from shardwright.containers.fields import Fields, ints
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import FieldSpec, LoadedRow, Review
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Tiled
from shardwright.features.splitter import Splitter, Unit
from shardwright.imaging import headers, rasters
from shardwright.imaging.geometry import Geometry, Region, Size, size_of_region
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import Row, UnitCount
from shardwright.runtime import limits

if TYPE_CHECKING:
    from shardwright.features.collection import Features

_KEYS = ("x", "y", "width", "height", "source_width", "source_height")


class TileFeature(Splitter, tag="tile", frozen=True):
    """Cuts tiles. It is not `kw_only`, so its own settings are stored before the inherited one."""

    units_name = "tiles"

    size: Annotated[int, Meta(ge=1)]
    overlap: Annotated[int, Meta(ge=0)] = 0
    skip_empty: bool = False

    def __post_init__(self) -> None:
        if self.overlap >= self.size:
            raise ValueError("the overlap of tiles is in pixels, and must be less than their size")

    def count(self, features: "Features", row: Row, paths: dict[str, str]) -> UnitCount:
        picture = features[features.in_role("picture")[0]]
        name = fill(picture.templates()[0], row)
        if storage.is_url(paths[name]):
            return UnitCount(1, 1)
        large = {name: rasters.Raster.open(path) for name, path in paths.items()}
        if not (size := own.size if (own := large[name]) else headers.size_of(paths[name])):
            return UnitCount(1, 1)
        size = picture.size_when_opened(size) if isinstance(picture, ImageFeature) else size
        if isinstance(picture, ImageFeature) and picture.crop:
            size = size_of_region(picture.region_in(size, 1, LoadedRow(row)))
        across, down = self._usable_grid(size)
        if features.outlined or not all(large.values()):  # The file is decoded whole.
            return UnitCount(across * down, across * down)
        few = max(1, rasters.SMALL_PIXELS // self.size**2)
        if all(raster and raster.is_tiled for raster in large.values()):
            return UnitCount(across * down, few)
        # A strip is as wide as the image, so a range takes whole rows of tiles.
        return UnitCount(across * down, across * max(1, few // across))

    def open(self, features: "Features", loaded: LoadedRow, wanted: slice) -> Iterator[Unit]:
        """Yields tiles row by row. The last of each moves inwards, so that all are of one size."""
        key = features.in_role("picture")[0]
        loaded.extent, whole = features.having(Tiled)[key].extent(key, loaded)
        (width, height), step = size_of_region(whole), self.size - self.overlap
        across, down = self._usable_grid((width, height))
        wide, high = min(self.size, width), min(self.size, height)
        for number in range(across * down)[wanted]:
            left = whole[0] + min(number % across * step, width - wide)
            top = whole[1] + min(number // across * step, height - high)
            yield Unit(number, (left, top, left + wide, top + high))

    def skips(self, features: "Features", loaded: LoadedRow, geometry: Geometry | None) -> bool:
        """Boxes and masks decide whether a tile is empty. Without any, its pictures do."""
        if not self.skip_empty:
            return False
        deciding = features.in_role("boxes") + features.in_role("mask") or features.in_role(
            "picture"
        )
        return all(features[key].is_empty(key, loaded, geometry) for key in deciding)

    def can_be_cached(self, features: "Features") -> bool:
        cells_decide = any(f.needs_geometry and f.needs == "cells" for f in features.values())
        # Only an image notes its source's shape, which boxes and masks are then cut by.
        are_images = set(features.in_role("picture")) <= features.having(ImageFeature).keys()
        return are_images and not (self.skip_empty and cells_decide)

    def check_recipe(self, features: "Features") -> None:
        pictures = set(features.in_role("picture"))
        if not pictures or pictures - features.having(Tiled).keys():
            raise UsageError("--tile cuts images and arrays, and the recipe has none.")

    def unit_of(self, key: str, fields: Fields) -> Unit:
        return Unit(0, self.tile_of(key, fields))

    def place(self, key: str, fields: Fields) -> str:
        return "{},{}".format(*self.tile_of(key, fields))

    def grid(self, size: Size) -> Size:
        """How many tiles lie across and down."""
        across, down = (
            1 + max(0, -((self.size - side) // (self.size - self.overlap))) for side in size
        )
        return across, down

    def _usable_grid(self, size: Size) -> Size:
        across, down = self.grid(size)
        if across * down > limits.TILES:
            detail = (
                f"The image would give {across * down:,} tiles. Use larger tiles or a smaller "
                "overlap."
            )
            raise Reject("too_many_tiles", detail)
        return across, down

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {
            f"{key}/{name}": FieldSpec("int64", meaning="in the source's pixels") for name in _KEYS
        }

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert loaded.tile and loaded.extent
        values = (*loaded.tile[:2], *size_of_region(loaded.tile), *loaded.extent)
        return {f"{key}/{name}": ints([value]) for name, value in zip(_KEYS, values, strict=True)}

    def tile_of(self, key: str, fields: Fields) -> Region:
        x, y, width, height = (fields[f"{key}/{name}"].values[0] for name in _KEYS[:4])
        return x, y, x + width, y + height

    def check(self, key: str, fields: Fields, review: Review) -> None:
        left, top, right, bottom = self.tile_of(key, fields)
        width, height = (fields[f"{key}/{name}"].values[0] for name in _KEYS[4:])
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise BadRecord("the tile lies outside its source", "wrong_size")
