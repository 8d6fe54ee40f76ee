"""One of two pictures that stay aligned to the pixel: an image, and its target."""

import io
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Values
from shardwright.features.image import Encoding, ImageFeature
from shardwright.imaging import arrays, deep, encode
from shardwright.imaging.geometry import Geometry, Region, Size, turned
from shardwright.imaging.picture import Picture
from shardwright.manifest.columns import fill
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile

Scale = Annotated[int, Meta(ge=1)]
Depth = tuple[str, int]
"""The type of a file's values, and its number of bands."""
_8_BITS = ("uint8", 3)


class PairFeature(ImageFeature, tag="pair", frozen=True, kw_only=True):
    """A recipe has two. The first is cut and resized as any image is, and the second follows it."""

    encoding: Encoding = "png"
    half: Literal["left", "right"] | None = None
    """Set where the two pictures lie side by side in one file."""
    is_target: bool = False
    scales: tuple[Scale, Scale] = (1, 1)
    """The image's and the target's pixels along one pixel of the smaller of the two."""
    dtype: Literal["uint8", "uint16", "float32"] | None = None
    """The first rows decide it, as they do `scales`."""

    @property
    def scale(self) -> int:
        return self.scales[self.is_target]

    @property
    def factor(self) -> Fraction:
        """How many times as large as the pair's image this picture is."""
        return Fraction(self.scale, self.scales[0])

    @property
    def is_deep(self) -> bool:
        return self.dtype not in (None, "uint8")

    @property
    def is_measurement(self) -> bool:
        """True for a target such as a depth map, whose values must not be mixed or scaled."""
        return self.is_target and self.is_deep and self.filter == "nearest"

    @property
    def fixed_size(self) -> Size | None:
        size = super().fixed_size
        if size and self.resize:
            return int(size[0] * self.factor), int(size[1] * self.factor)
        return size

    def merged_with(self, key: str, other: Feature) -> Self | None:
        is_alike = isinstance(other, PairFeature) and (other.scales, other.dtype) == (
            self.scales,
            self.dtype,
        )
        return super().merged_with(key, other) if is_alike else None

    def as_source(self) -> Self:
        return super().as_source().replace(half=None)

    def for_preview(self, side: int) -> Self:
        shown = super().for_preview(side)
        return shown.replace(encoding=self.encoding) if self.is_deep else shown

    def examine(self, key: str, loaded: LoadedRow) -> tuple[Size, Depth]:
        """Returns the upright size and the depth of a row's picture, before either is decided."""
        picture = self.replace(scales=(1, 1), dtype=None, channels=3)._open(key, loaded)
        found = self._deep_file(loaded)
        return turned(picture.size, picture.orientation), found[0] if found else _8_BITS

    def size_when_opened(self, stored: Size) -> Size:
        width, height = (stored[0] // 2, stored[1]) if self.half else stored
        return width - width % self.scale, height - height % self.scale

    def _open(self, key: str, loaded: LoadedRow) -> Picture:
        picture = super()._open(key, loaded)
        whole = turned(picture.size, picture.orientation)
        if (size := self.size_when_opened(whole)) == whole:
            return picture
        if not all(size):
            raise Reject("size_mismatch", "The {} is only {}x{}.".format(key, *whole))
        left = whole[0] - whole[0] // 2 if self.half == "right" else 0
        picture.warning_codes |= set() if self.half else {"pair_trimmed"}
        return picture.part((left, 0, left + size[0], size[1]))

    def _open_file(self, loaded: LoadedRow) -> Picture:
        found = self._deep_file(loaded)
        depth = found[0] if found else _8_BITS
        wanted = (self.dtype, self.channels) if self.is_deep else _8_BITS
        if self.dtype and depth != wanted:
            raise Reject(
                "wrong_type",
                f"{fill(self.source or '', loaded.row)} has {_described(depth)}, and the first "
                f"rows have {_described(wanted)}. --window brings all to 8 bits.",
            )
        return found[1] if found else super()._open_file(loaded)

    def _deep_file(self, loaded: LoadedRow) -> tuple[Depth, Picture] | None:
        name = fill(self.source or "", loaded.row)
        if self.window or loaded.video(name):
            return None
        if raster := loaded.rasters.get(name):

            def read(region: Region) -> Array:
                return deep.as_stored(raster.read(region))

            values, whole = read((0, 0, 1, 1)), (0, 0, *raster.size)
            if values.dtype == np.uint8 or values.shape[2] not in (1, 3):
                return None
            picture = Picture(raster.size, 1, lambda _: read(whole), decode_region=read)
        elif found := deep.open_as_it_is(loaded.files[name], self.max_pixels, loaded.max_bytes):
            values, picture = found
        else:
            return None
        is_shallow = values.dtype == np.uint8
        return _8_BITS if is_shallow else (values.dtype.name, values.shape[2]), picture

    def _open_record(self, key: str, loaded: LoadedRow) -> Picture:
        if not self.is_deep:
            return super()._open_record(key, loaded)
        return Picture.from_pixels(self._pixels(loaded.stored[key].values[0], loaded.stored))

    def region_in(self, stored: Size, orientation: int, loaded: LoadedRow) -> Region:
        """A crop grows to whole pixels of the smaller picture."""
        left, top, right, bottom = super().region_in(stored, orientation, loaded)
        step = self.scale
        return left - left % step, top - top % step, right + -right % step, bottom + -bottom % step

    def _plan(self, size: Size, orientation: int) -> Geometry:
        return super()._plan(size, orientation).in_steps(self.scale)

    def plan(self, key: str, loaded: LoadedRow) -> Geometry | None:
        if not self.is_target:
            loaded.geometry_of_pair = super().plan(key, loaded)
            return loaded.geometry_of_pair
        if not (image := loaded.geometry_of_pair):  # It is a record whose image stays as it is.
            return super().plan(key, loaded)
        size = self.extent(key, loaded)[0]
        geometry = image.times(self.factor, loaded.shapes[key][2])
        if size != geometry.upright:
            sizes = "The image is {}x{} and the target {}x{}".format(*image.upright, *size)
            raise Reject(
                "size_mismatch",
                f"{sizes}, where the first rows have a target {self.factor} times as large. "
                "Replace one of the two.",
            )
        loaded.once((key, "admitted"), lambda: self._admitted(geometry))
        return geometry

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        assert geometry
        region = geometry.times(self.factor, 1).region
        assert region
        pixels = loaded.pictures[key].part(region).decode(1)
        return bool((pixels == pixels[0, 0]).all())

    def measure(self, key: str, loaded: LoadedRow) -> Array:
        geometry = self.plan(key, loaded)
        assert geometry
        whole = loaded.pictures[key]
        picture = whole.part(geometry.region) if geometry.region else whole
        return self._render(*self._shaped(picture, geometry.of_part, loaded))[..., :3]

    def _bytes(self, pixels: Array) -> bytes:
        if not self.is_deep:
            return super()._bytes(pixels)
        if self.dtype == "float32":
            return tensor.serialize(np.ascontiguousarray(pixels))
        import imagecodecs

        return bytes(
            imagecodecs.png_encode((pixels if self.channels == 3 else pixels[..., 0]).copy())
        )

    def schema(self, key: str) -> dict[str, FieldSpec]:
        schema = super().schema(key)
        return schema | {key: msgspec.structs.replace(schema[key], dtype=self.dtype or "uint8")}

    def _pixels(self, data: bytes, fields: Fields, *, exact: bool = False) -> Array:
        if not self.is_deep:
            return super()._pixels(data, fields, exact=exact)
        with encode.damage_as_bad_record():
            values = tensor.parse(data) if self.dtype == "float32" else arrays.load(data, "It")
        values = np.atleast_3d(values)
        if (values.dtype.name, values.shape[2:]) != (self.dtype, (self.channels,)):
            raise BadRecord(f"it is not {self.dtype} of {self.channels} band(s)", "wrong_type")
        return values

    def stored_picture(self, key: str, fields: Fields) -> Picture | None:
        return None if self.is_deep else super().stored_picture(key, fields)

    def is_blank(self, key: str, fields: Fields) -> bool:
        if not self.is_deep:
            return super().is_blank(key, fields)
        values = self._pixels(fields[key].values[0], fields)
        return bool((values == values[0, 0]).all())

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        if not self.is_deep:
            return super().decode_tf(key, parsed, tf)
        if self.dtype == "float32":
            values = tf.io.parse_tensor(parsed[key], tf.float32)
        else:
            values = tf.io.decode_png(parsed[key], self.channels, tf.uint16)
        width, height = self.fixed_size or (None, None)
        return {key: tf.ensure_shape(values, [height, width, self.channels])}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        if not self.is_target:
            super().check(key, fields, review)
            return
        own = Review(review.vocabulary, review.pixel_classes)
        super().check(key, fields, own)
        sides = zip(own.size or (), review.size or (), strict=False)
        if any(ours != theirs * self.factor for ours, theirs in sides):
            raise BadRecord(f"it is not {self.factor} times as large as the image", "wrong_size")

    def _fits(self, width: int, height: int) -> bool:
        return self.is_target or super()._fits(width, height)

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        own = tile.for_target() if self.is_target else tile
        own.show(encode.rgb_of(values[key]))

    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        if self.dtype != "float32":
            return super().extract(key, fields)
        np.save(buffer := io.BytesIO(), self._pixels(fields[key].values[0], fields))
        return ".npy", buffer.getvalue()


def _described(depth: tuple[str | None, int]) -> str:
    return "8 bits" if depth == _8_BITS else f"{depth[1]} band(s) of {depth[0]}"
