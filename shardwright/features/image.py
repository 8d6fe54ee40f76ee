"""A picture: upright 8-bit RGB or grey, shaped, resized and encoded."""

import base64
import binascii
import dataclasses
import functools
import hashlib
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, field

from shardwright.containers.fields import Fields, as_text, blobs, ints, values_of
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord, Filtered, Reject, UsageError
from shardwright.features import cropping, own_step
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role, Values
from shardwright.imaging import blank, buckets, decode, deep, encode, jpeg_metadata, windows
from shardwright.imaging.decoders import IMAGE_SUFFIXES, open_picture
from shardwright.imaging.frames import video
from shardwright.imaging.geometry import (
    Geometry,
    Region,
    Size,
    parse_resize,
    size_of_region,
    turned,
)
from shardwright.imaging.picture import Picture
from shardwright.imaging.resample import Filter, resample
from shardwright.manifest.columns import IMAGE_COLUMNS, Columns, fill
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile

Encoding = Literal["jpeg", "png", "webp", "raw", "tensor", "base64"]
Fact = Literal["height", "width", "channels", "format", "FORMAT", "sha256"]

FILE_ENCODINGS = ("jpeg", "png", "webp")
# For each pixel of the result. Unpacked pixels are copied several times on their way to the file.
_ENCODING_BYTES = {"jpeg": 8, "png": 14}
_SHAPE: tuple[Fact, ...] = ("height", "width", "channels")


class Found(Struct, frozen=True):
    """How the records that are being converted again hold the image."""

    encoding: Encoding
    size: Size | None = None
    is_grey: bool | UnsetType = UNSET
    is_bucketed: bool | UnsetType = UNSET


class ImageFeature(Feature, tag="image", frozen=True, kw_only=True):
    role: ClassVar[Role] = "picture"
    suffixes = IMAGE_SUFFIXES

    source: str | None = field(default=None, name="from")
    resize: str | None = None
    upscale: bool = False
    filter: Filter = "lanczos"
    resizer: Literal["fast", "pillow"] = "fast"
    encoding: Encoding = "jpeg"
    quality: Annotated[int, Meta(ge=1, le=100)] = 90
    optimize: bool = False
    reencode: bool = False
    min_side: Annotated[int, Meta(ge=0)] = 0
    max_aspect: Annotated[float, Meta(ge=1)] | None = None
    max_pixels: Annotated[int, Meta(ge=1)] = limits.PIXELS
    keys: dict[Fact, str] = {}
    """Further keys of the Example, by the fact about the stored image that each holds."""
    as_found: bool = False
    """Somebody else wrote it, so an image file may be of any format and mode."""
    found: Found | None = None
    channels: Literal[1, 3] = 3
    window: str | None = None
    crop: list[str] | None = None
    """Four columns or numbers, one column that holds all four, or the row's one object."""
    crop_format: Literal["xyxy", "xywh", "cxcywh"] | None = None
    crop_margin: Annotated[str, Meta(pattern=cropping.MARGIN)] | None = None
    transform: str | None = None
    """The name of the user's function. A job that may run it brings the code."""
    frames: Literal["first"] | None = None
    """It takes the first picture of a video or a stack of pages, which is otherwise rejected."""
    keep_metadata: bool = False
    """A JPEG that needs no change is stored whole, with whatever it says of its owner."""

    def __post_init__(self) -> None:
        if self.resize is not None:
            parse_resize(self.resize)
        if self.window is not None:
            windows.parse(self.window)
        if self.crop is not None and len(self.crop) not in (1, 4):
            raise ValueError("a crop is four columns or numbers, as in xmin,ymin,xmax,ymax")
        if (self.crop_margin or self.crop_format) and not self.crop:
            raise ValueError("a crop's margin or format needs --crop, or --recipe crops")
        if self.channels == 1 and self.encoding == "webp":
            raise ValueError("WebP cannot store single-channel images. Choose jpeg or png")
        sized = self.fixed_size or {"height", "width"} <= set(self.keys)
        if self.encoding in ("raw", "base64") and not sized:
            raise ValueError(f"{self.encoding} pixels need a fixed size, or height and width keys")

    @property
    def fixed_size(self) -> Size | None:
        if self.resize:
            return parse_resize(self.resize).fixed_size
        return self.found.size if self.found else None

    @property
    def is_padded(self) -> bool:
        return bool(self.resize and parse_resize(self.resize).mode == "pad")

    @property
    def is_bucketed(self) -> bool:
        if self.resize:
            return parse_resize(self.resize).mode == "buckets"
        return bool(self.found and self.found.is_bucketed and not (self.crop or self.transform))

    @property
    def is_deep(self) -> bool:
        """True if it holds 16-bit or float values."""
        return False

    def bind(self, columns: Columns) -> Self:
        for column in self.cells():
            columns.require(column, "--crop")
            if self.crop == [column] and not self.crop_format:
                raise UsageError(
                    f"{column!r} may hold two corners, or a corner and a size. "
                    "Choose with --box-format."
                )
        return self.replace(source=columns.choose(self.source, IMAGE_COLUMNS, "image", "--image"))

    def cells(self) -> list[str]:
        return cropping.columns_of(self.crop or ())

    def merged_with(self, key: str, other: Feature) -> Self | None:
        if not isinstance(other, ImageFeature) or (type(self), self.keys) != (
            type(other),
            other.keys,
        ):
            return None
        merged = self.replace(as_found=self.as_found or other.as_found)
        if (self.encoding, self.channels) != (other.encoding, other.channels):
            if not {self.encoding, other.encoding} <= {*FILE_ENCODINGS}:
                return None
            # Readers tell the format of each file, so no picture is encoded again.
            merged = merged.replace(as_found=True, channels=max(self.channels, other.channels))
        if all(
            getattr(self, name) == getattr(other, name)
            for name in ("resize", "fixed_size", "is_bucketed")
        ):
            return (
                merged.replace(upscale=self.upscale and other.upscale)
                if self.is_bucketed
                else merged
            )
        if self.fixed_size and self.fixed_size == other.fixed_size:
            return merged
        if self.encoding in ("raw", "base64") and not {"height", "width"} <= {*self.keys}:
            return None
        if self.is_bucketed and other.is_bucketed:
            return merged.replace(resize=None, found=self.as_source().found)
        return merged.replace(resize=None, found=None)

    def as_source(self) -> Self:
        return self.replace(
            source=None, resize=None, reencode=False, min_side=0, max_aspect=None,
            keep_metadata=False, frames=None,
            window=None, crop=None, crop_format=None, crop_margin=None, transform=None,
            found=Found(
                self.encoding, self.fixed_size, self.channels == 1 or UNSET,
                self.is_bucketed or UNSET,
            ),
        )  # fmt: skip

    def templates(self) -> list[str]:
        return [self.source] if self.source else []

    def size_name(self) -> str:
        if self.fixed_size:
            return "{}x{}".format(*self.fixed_size)
        return (self.resize or "full").replace(":", "")

    def usual_bytes(self, size: Size | None = None) -> int:
        """Returns the likely bytes of a stored photo of this size, for a job that can try none."""
        width, height = size or parse_resize(self.resize or "1000x800")[1:]
        return round(width * height * {"jpeg": 0.3, "webp": 0.2, "png": 2}.get(self.encoding, 3))

    def for_preview(self, side: int) -> Self:
        uncut = self.replace(crop=None, crop_format=None, crop_margin=None, transform=None)
        return uncut.replace(resize=f"long:{side}", encoding="png", min_side=0, max_aspect=None)

    def plan(self, key: str, loaded: LoadedRow) -> Geometry | None:
        """Returns how the picture is cut and resized, or None to keep stored pixels as they are."""
        found = self.found if loaded.stored else None
        stays = found and (found.encoding, found.is_grey is True) == (
            self.encoding,
            self.channels == 1,
        )
        changes = not stays or self.resize or self.reencode or self.crop or self.transform
        if not (changes or self.min_side or self.max_aspect):
            return None
        size, region = self.extent(key, loaded)  # It applies the filters, so it is asked anyway.
        width, height, orientation = loaded.shapes[key]
        if not (loaded.tile or self.crop):
            return self._plan((width, height), orientation) if changes else None
        loaded.require_extent(size, key)
        region = loaded.tile or region
        plan = functools.partial(self._plan, size_of_region(region), 1)
        return loaded.once((key, "plan"), plan).placed(region, size, orientation)

    def extent(self, key: str, loaded: LoadedRow) -> tuple[Size, Region]:
        return loaded.once((key, "extent"), lambda: self._extent(key, loaded))

    def _extent(self, key: str, loaded: LoadedRow) -> tuple[Size, Region]:
        if not (loaded.cached or key in loaded.pictures):
            picture = loaded.pictures[key] = self._open(key, loaded)
            loaded.shapes[key] = (*picture.size, picture.orientation)
        width, height, orientation = loaded.shapes[key]
        size = turned((width, height), orientation)
        region = (
            self.region_in((width, height), orientation, loaded) if self.crop else (0, 0, *size)
        )
        if self.min_side or self.max_aspect:
            self._filter(size_of_region(region))
        return size, region

    def region_in(self, stored: Size, orientation: int, loaded: LoadedRow) -> Region:
        whole = Geometry.plan(stored, orientation, None, False)
        return cropping.region_of(
            self.crop or (), self.crop_format, self.crop_margin, loaded, whole
        )

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        assert loaded.tile
        pixels = loaded.pictures[key].part(loaded.tile).decode(1)
        return bool((pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all())

    def measure(self, key: str, loaded: LoadedRow) -> Array:
        picture = self.part(key, loaded)
        shaped = self._shaped(picture, self._plan(picture.size, picture.orientation), loaded)
        loaded.forget_pixels()
        return self._render(*shaped)[..., :3]

    def part(self, key: str, loaded: LoadedRow) -> Picture:
        """The source, cut to its crop."""
        region = self.extent(key, loaded)[1]
        return loaded.pictures[key].part(region) if self.crop else loaded.pictures[key]

    def _open(self, key: str, loaded: LoadedRow) -> Picture:
        picture = (
            self._open_record(key, loaded)
            if self.found and loaded.stored
            else loaded.frame or self._open_file(loaded)
        )
        if picture.pages > 1 and not self.frames:
            raise Reject(
                "several_frames",
                f"The file holds {picture.pages:,} pages or frames. --frames first stores only "
                "the first, --frames all stores each as a record, and --recipe arrays stores the "
                "whole stack as one record.",
            )
        # Boxes, masks, crops and tiles are measured on the pixels as they are stored.
        if picture.pixel_aspect != 1 and not (loaded.is_annotated or self.crop or loaded.tile_size):
            picture = picture.with_square_pixels()
            decode.admit(picture.size, self.max_pixels, 4)
        picture = picture.in_grey() if self.channels == 1 else picture
        return picture.cuttable() if loaded.tile_size else picture

    def _open_file(self, loaded: LoadedRow) -> Picture:
        name, window = (
            fill(self.source or "", loaded.row),
            self.window and windows.parse(self.window),
        )
        if found := loaded.video(name):
            return video.first_picture(found, self.max_pixels)
        if name in loaded.rasters:
            return loaded.rasters[name].picture(window or None)
        if window:
            return deep.open_through(window, loaded.files[name], self.max_pixels, loaded.max_bytes)
        return open_picture(loaded.files[name], self.max_pixels)

    def _open_record(self, key: str, loaded: LoadedRow) -> Picture:
        assert self.found
        data = loaded.stored[key].values[0]
        if self.found.encoding in FILE_ENCODINGS:
            # Readers of records ignore EXIF, so the boxes and masks beside it do too.
            return dataclasses.replace(open_picture(data, self.max_pixels), orientation=1)
        before = self.replace(
            encoding=self.found.encoding,
            resize=None,
            channels=1 if self.found.is_grey is True else 3,
        )
        return Picture.from_pixels(encode.rgb_of(before._pixels(data, loaded.stored)))

    def _filter(self, upright: Size) -> None:
        (short, long), size = sorted(upright), "{}x{}".format(*upright)
        if short < self.min_side:
            raise Filtered("min_side", f"{size} has a side under {self.min_side}.")
        if self.max_aspect and long > short * self.max_aspect:
            raise Filtered("max_aspect", f"{size} is more oblong than {self.max_aspect:g} to 1.")

    def _plan(self, size: Size, orientation: int) -> Geometry:
        return self._admitted(Geometry.plan(size, orientation, self.resize, self.upscale))

    def _admitted(self, geometry: Geometry) -> Geometry:
        width, height = geometry.canvas
        longest = encode.LONGEST_SIDES.get(self.encoding, self.max_pixels)
        if width * height > self.max_pixels or max(width, height) > longest:
            raise Reject(
                "too_many_pixels",
                f"The result, {width:,}x{height:,}, is past the pixel limit or too long for "
                f"{self.encoding}. Use --resize long:N.",
            )
        if not (geometry.keeps_size and self.encoding == "jpeg"):
            decode.admit(geometry.canvas, self.max_pixels, _ENCODING_BYTES.get(self.encoding, 20))
        return geometry

    def _render(self, picture: Picture, geometry: Geometry) -> Array:
        pixels = picture.render(geometry, self.filter, fast=self.resizer == "fast")
        return encode.rgb_of(pixels) if pixels.shape[2] < self.channels else pixels

    def _shaped(
        self, picture: Picture, geometry: Geometry, loaded: LoadedRow
    ) -> tuple[Picture, Geometry]:
        """Returns the picture and its geometry after the user's own step."""
        if not (self.transform and loaded.code):
            return picture, geometry
        plain = Geometry.plan(picture.size, picture.orientation, None, False)
        result = Picture.from_pixels(own_step.applied(self._render(picture, plain), loaded))
        return result.in_grey() if self.channels == 1 else result, self._plan(result.size, 1)

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert geometry
        whole = loaded.pictures[key]
        picture = whole.part(geometry.region) if geometry.region else whole
        picture, geometry = self._shaped(picture, geometry.of_part, loaded)
        unchanged = self.encoding == "jpeg" and geometry.keeps_size and not self.reencode
        data = (unchanged and picture.as_jpeg(self.channels, self.keep_metadata)) or self._bytes(
            self._render(picture, geometry)
        )
        fields = {key: blobs(data)}
        loaded.observed.warning_codes |= whole.warning_codes
        shape = dict(zip(_SHAPE, (*geometry.canvas[::-1], self.channels), strict=True))
        for fact, name in self.keys.items():
            fields[name] = ints([shape[fact]]) if fact in shape else blobs(self._text(fact, data))
        return fields

    transcode = encode

    def without_metadata(self, key: str, fields: Fields) -> Fields:
        """Returns the keys to change in a record whose picture is otherwise kept."""
        data = fields[key].values[0]
        if self.keep_metadata or self.encoding not in FILE_ENCODINGS:
            return {}
        if (stripped := jpeg_metadata.strip(data) or data) == data:
            return {}
        changed = {key: blobs(stripped)}
        if "sha256" in self.keys:
            changed[self.keys["sha256"]] = blobs(self._text("sha256", stripped))
        return changed

    def _text(self, fact: Fact, data: bytes) -> str:
        if fact == "sha256":
            return hashlib.sha256(data).hexdigest()
        return self.encoding.upper() if fact == "FORMAT" else self.encoding

    def _bytes(self, pixels: Array) -> bytes:
        if self.encoding in FILE_ENCODINGS:
            return encode.to_file(pixels, self.encoding, self.quality, optimize=self.optimize)
        if self.encoding == "tensor":
            return tensor.serialize(encode.rgb(pixels))
        raw = encode.rgb(pixels).tobytes()
        return base64.urlsafe_b64encode(raw) if self.encoding == "base64" else raw

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {
            key: FieldSpec("bytes", 1, 0, "image", self.encoding, "uint8", (-1, -1, self.channels))
        } | {
            name: FieldSpec("int64" if fact in _SHAPE else "bytes", meaning=f"its {fact.lower()}")
            for fact, name in self.keys.items()
        }

    def decode(self, key: str, fields: Fields) -> Values:
        return {key: self._pixels(fields[key].values[0], fields)}

    def is_blank(self, key: str, fields: Fields) -> bool:
        data = fields[key].values[0]
        if not blank.may_be(data, is_file=self.encoding in FILE_ENCODINGS):
            return False
        try:
            return blank.is_flat(self._pixels(data, fields), blank.ROUNDING)
        except BadRecord:
            return False

    def stored_size(self, key: str, fields: Fields) -> Size:
        if {"width", "height"} <= self.keys.keys():
            return fields[self.keys["width"]].values[0], fields[self.keys["height"]].values[0]
        if self.encoding in FILE_ENCODINGS:
            return decode.open_header(fields[key].values[0]).size
        height, width = self._pixels(fields[key].values[0], fields).shape[:2]
        return width, height

    def stored_size_tf(self, key: str, parsed: Values, tf: Any) -> tuple[Any, Any]:
        if {"width", "height"} <= self.keys.keys():
            return parsed[self.keys["width"]], parsed[self.keys["height"]]
        shape = tf.shape(self.decode_tf(key, parsed, tf)[key], tf.int64)
        return shape[1], shape[0]

    def size_when_opened(self, stored: Size) -> Size:
        """Returns the size of the picture that a file of this size gives."""
        return stored

    def stored_picture(self, key: str, fields: Fields) -> Picture | None:
        data = fields[key].values[0]
        if self.channels == 1:
            return None
        if self.encoding not in FILE_ENCODINGS:
            pixels = self._pixels(data, fields)
            return Picture.from_pixels(pixels) if pixels.shape[2] == 3 else None
        with encode.damage_as_bad_record():
            return dataclasses.replace(open_picture(data, limits.STORED_PIXELS), orientation=1)

    def _pixels(self, data: bytes, fields: Fields, *, exact: bool = False) -> Array:
        if self.encoding in FILE_ENCODINGS:
            return encode.from_file(data, exact=exact, channels=self.channels)
        if self.encoding == "tensor":
            pixels = tensor.parse(data)
            if (
                pixels.dtype != "uint8"
                or pixels.ndim != 3
                or (exact and pixels.shape[2] != self.channels)
            ):
                raise BadRecord("the tensor is not a uint8 image", "wrong_type")
            return pixels
        try:
            raw = base64.urlsafe_b64decode(data) if self.encoding == "base64" else data
        except binascii.Error:
            raise BadRecord("the pixels are not base64", "bad_image") from None
        return tensor.from_raw(
            raw, "uint8", self._shape({k: f.values[0] for k, f in fields.items() if f.values})
        )

    def _shape(self, values: Values) -> list[Any]:
        width, height = self.fixed_size or (None, None)
        known = {"height": height, "width": width, "channels": self.channels}
        return [values[self.keys[fact]] if fact in self.keys else known[fact] for fact in _SHAPE]

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        data = parsed[key]
        if self.encoding == "jpeg" and not self.as_found:
            pixels = tf.io.decode_jpeg(data, channels=self.channels, dct_method="INTEGER_ACCURATE")
        elif self.encoding in FILE_ENCODINGS:
            pixels = tf.cond(
                tf.io.is_jpeg(data),
                lambda: tf.io.decode_jpeg(
                    data, channels=self.channels, dct_method="INTEGER_ACCURATE"
                ),
                lambda: tf.io.decode_image(data, channels=self.channels, expand_animations=False),
            )
        elif self.encoding == "tensor":
            pixels = tf.io.parse_tensor(data, tf.uint8)
        else:
            raw = tf.io.decode_base64(data) if self.encoding == "base64" else data
            shape = tf.stack([tf.cast(side, tf.int64) for side in self._shape(parsed)])
            pixels = tf.reshape(tf.io.decode_raw(raw, tf.uint8), shape)
        width, height = self.fixed_size or (None, None)
        channels = None if self.as_found and self.encoding not in FILE_ENCODINGS else self.channels
        return {key: tf.ensure_shape(pixels, [height, width, channels])}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        data = fields[key].values[0]
        exact = not self.as_found
        if exact and self.encoding in FILE_ENCODINGS and decode.format_of(data) != self.encoding:
            raise BadRecord(f"the image is not {self.encoding}", "bad_image")
        height, width, channels = self._pixels(data, fields, exact=exact).shape
        size = f"{width}x{height}"
        if not self._fits(width, height):
            raise BadRecord(f"the image is {size}, which {self.resize} cannot give", "wrong_size")
        facts: dict[Fact, object] = {"height": height, "width": width}
        if exact:
            facts["channels"] = channels
            facts |= {fact: self._text(fact, data) for fact in self.keys if fact not in _SHAPE}
        for fact, actual in facts.items():
            for stated in values_of(fields, self.keys.get(fact, "")):
                if as_text(stated) != str(actual):
                    message = f"{self.keys[fact]} is {as_text(stated)} but should be {actual}"
                    raise BadRecord(message, "wrong_size" if fact in _SHAPE else "bad_image")
        review.size = review.size or (width, height)
        review.tallies["sizes", size] += 1

    def _fits(self, width: int, height: int) -> bool:
        if self.resize is None or self.fixed_size:
            return self.fixed_size in (None, (width, height))
        mode, wanted, _ = parse_resize(self.resize)
        if mode == "buckets":
            return buckets.is_one((width, height), wanted, upscale=self.upscale)
        side = min(width, height) if mode == "short" else max(width, height)
        return side == wanted or (side < wanted and not self.upscale)

    def thumbnail(self, key: str, fields: Fields) -> bytes:
        pixels = encode.rgb_of(self._pixels(fields[key].values[0], fields))
        whole = (0, 0, pixels.shape[1], pixels.shape[0])
        # Each bit of the size becomes a whole value, so that no tolerance covers another size.
        size = np.unpackbits(np.array(whole[2:], ">u4").view(np.uint8)) * np.uint8(255)
        return size.tobytes() + resample(pixels, whole, (16, 16), "box", simd=False).tobytes()

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        tile.show(encode.rgb_of(values[key]))

    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        data = fields[key].values[0]
        if self.encoding in FILE_ENCODINGS:
            return "." + (decode.format_of(data) or "bin").replace("jpeg", "jpg"), data
        pixels = self._pixels(data, fields)
        return ".png", encode.to_file(
            pixels if self.channels == 1 else encode.rgb_of(pixels), "png"
        )
