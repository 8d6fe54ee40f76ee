"""A class for every pixel, stored as a grey PNG in the image's geometry."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, field
from PIL import Image

from shardwright import storage
from shardwright.containers.fields import Fields, blobs
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role, Values
from shardwright.imaging import decode, encode
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.imaging.geometry import Geometry, turn_pixels
from shardwright.imaging.resample import resample
from shardwright.manifest.columns import MASK_COLUMNS, Columns
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile

_COLOUR_BYTES = 32  # For each pixel, while colours are turned into classes.
ClassId = Annotated[int, Meta(ge=0, le=255)]


class MaskFeature(Feature, tag="mask", frozen=True, kw_only=True):
    role: ClassVar[Role] = "mask"
    suffixes = IMAGE_SUFFIXES
    needs_geometry = True

    source: str | None = field(default=None, name="from")
    colours: dict[str, ClassId] | str | None = None
    """From `#rrggbb` or `r,g,b` to a class, or the name of a JSON file that holds that."""
    ignore: ClassId = 255
    frame: Literal["upright", "stored"] = "upright"
    format_key: str | None = None

    def __post_init__(self) -> None:
        for colour in self.colours if isinstance(self.colours, dict) else ():
            _packed(colour)

    def resolve(self, key: str, folder: str) -> Self:
        if not isinstance(self.colours, str):
            return self
        path = storage.join(folder, self.colours)
        data = storage.read(path).removeprefix(b"\xef\xbb\xbf")
        try:
            colours = msgspec.json.decode(data, type=dict[str, ClassId])
            return self.replace(colours={f"#{_packed(c):06x}": n for c, n in colours.items()})
        except (msgspec.MsgspecError, ValueError) as error:
            example = '{"0,0,0": 0, "#800000": 1}'
            raise UsageError(f"{path} is not a colour map like {example}: {error}") from error

    def bind(self, columns: Columns) -> Self:
        return self.replace(source=columns.choose(self.source, MASK_COLUMNS, "mask", "--mask"))

    def infer(self, trials: Sequence[LoadedRow]) -> Self:
        assert self.source
        refusals = []
        for trial in trials:
            try:
                self._classes(trial.file(self.source), trial.max_pixels)
                return self
            except Reject as reject:
                refusals += [reject.detail] * (reject.reason == "colour_mask")
            except KeyError:  # The file is missing, which its own row will report.
                continue
        if refusals:
            raise UsageError(refusals[0])
        return self

    def templates(self) -> list[str]:
        return [self.source] if self.source else []

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert self.source
        return self._store(
            key, self._classes(loaded.file(self.source), loaded.max_pixels), geometry
        )

    def transcode(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Fields:
        if geometry.keeps_size:
            return {}
        return self._store(
            key, self._classes(loaded.stored[key].values[0], loaded.max_pixels), geometry
        )

    def _store(self, key: str, classes: Array, geometry: Geometry | None) -> Fields:
        assert geometry
        size = (classes.shape[1], classes.shape[0])
        classes = turn_pixels(classes, geometry.annotation_turn(size, self.frame, "mask"))
        classes = resample(classes, geometry.crop, geometry.scaled, "nearest", simd=False)
        fields = {key: blobs(encode.to_file(geometry.pad(classes, self.ignore), "png"))}
        return fields | ({self.format_key: blobs("png")} if self.format_key else {})

    def _classes(self, data: bytes, max_pixels: int = limits.STORED_PIXELS) -> Array:
        image = decode.open_image(data, max_pixels)
        if image.format in ("JPEG", "MPO"):
            raise Reject("lossy_mask", "The mask is a JPEG, which blurs classes. Save it as PNG.")
        # A palette mask's classes are its indices, unless a colour map says otherwise.
        by_colour = len(image.getbands()) > 1 or (image.mode == "P" and self.colours)
        if by_colour:
            decode.admit(image.size, max_pixels, _COLOUR_BYTES)
        with decode.decoding():
            image.load()
        values = self._from_colours(image) if by_colour else np.asarray(image)
        if values.dtype.kind == "f" or values.min() < 0 or values.max() > 255:
            raise Reject("wrong_type", "The mask's values are not classes from 0 to 255.")
        classes = (values != 0 if image.mode == "1" else values).astype(np.uint8)
        return turn_pixels(classes, decode.orientation_of(image))

    def _from_colours(self, image: Image.Image) -> Array:
        rgb = np.asarray(image.convert("RGB")).astype(np.uint32)
        if not isinstance(self.colours, dict) and (rgb == rgb[..., :1]).all():
            return rgb[..., 0]
        packed = rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
        found = np.unique(packed)
        known = (
            {_packed(c): n for c, n in self.colours.items()}
            if isinstance(self.colours, dict)
            else {}
        )
        if unknown := [f"#{colour:06x}" for colour in found.tolist() if colour not in known]:
            raise Reject(
                "unknown_colour" if known else "colour_mask",
                f"The mask has colours without a class: {', '.join(unknown[:8])}. Give a colour "
                f'map with --colour-map FILE.json, such as {{"{unknown[0]}": 0}}.',
            )
        table = np.array([known[colour] for colour in found.tolist()], np.uint8)
        return table[np.searchsorted(found, packed)]

    def schema(self, key: str) -> dict[str, FieldSpec]:
        main = FieldSpec("bytes", 1, 0, "class mask", "png", "uint8", (-1, -1, 1))
        return {key: main, **({self.format_key: FieldSpec("bytes")} if self.format_key else {})}

    def decode(self, key: str, fields: Fields) -> Values:
        try:
            return {
                key: self.replace(colours=None)._classes(fields[key].values[0])[..., None].copy()
            }
        except Reject as reject:
            raise BadRecord(f"the mask does not decode: {reject.detail}", "bad_mask") from reject

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        return {key: tf.io.decode_png(parsed[key], channels=1)}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        classes = self.decode(key, fields)[key]
        if decode.open_header(fields[key].values[0], limits.STORED_PIXELS).mode == "P":
            raise BadRecord("TensorFlow reads a palette mask as brightness", "bad_mask")
        if review.size not in (None, classes.shape[1::-1]):
            raise BadRecord("the mask and the image differ in size", "wrong_size")
        known = review.pixel_classes
        for number, pixels in enumerate(np.bincount(classes.ravel()).tolist()):
            if pixels:
                if known.numbers and number != self.ignore:
                    review.require_label(number)
                review.tallies["pixels", known.name(number)] += pixels

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        tile.add_mask(values[key], self.ignore)

    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        return ".png", fields[key].values[0]


def _packed(colour: str) -> int:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        return int(colour[1:], 16)
    parts = [int(part) for part in re.findall(r"\d+", colour)]
    if len(parts) != 3 or max(parts) > 255:
        raise ValueError(f"the colour {colour!r} is neither '#rrggbb' nor 'r,g,b'")
    return int.from_bytes(bytes(parts), "big")
