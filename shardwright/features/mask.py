"""A class for every pixel, stored as a grey PNG in the image's geometry."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, field
from PIL import Image

from shardwright import storage
from shardwright.containers.fields import Fields, blobs
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Observed, Review, Role, Values
from shardwright.features.boxes import describe
from shardwright.imaging import binary_masks, colours, decode, encode, outlines
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.imaging.geometry import Geometry, Region, cut_out, turn_pixels, turned
from shardwright.imaging.resample import move_part
from shardwright.manifest.columns import MASK_COLUMNS, Columns, fill
from shardwright.manifest.rows import IGNORED, NEW_CLASSES, Row
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array
from shardwright.storage.text import read_text

if TYPE_CHECKING:
    from shardwright.imaging.rasters import Raster
    from shardwright.imaging.tile import Tile

_LOSSY_FORMATS = ("JPEG", "MPO")
_GREY_BYTES = 14
_COLOUR_BYTES = 32  # For each pixel, while colours are turned into classes.
NOT_BINARY = "mask_not_binary"
ClassId = Annotated[int, Meta(ge=0, le=255)]


class MaskFeature(Feature, tag="mask", frozen=True, kw_only=True):
    role: ClassVar[Role] = "mask"
    suffixes = IMAGE_SUFFIXES
    needs_geometry = True

    source: str | None = field(default=None, name="from")
    colours: dict[str, ClassId] | str | None = None
    """The class of each `#rrggbb` or `r,g,b`, or the name of a JSON file that holds that."""
    ignore: ClassId = 255
    frame: Literal["upright", "stored"] = "upright"
    format_key: str | None = None
    rle: Literal["columns", "rows"] | None = None
    """Set where the cells hold starts and lengths, in place of paths."""
    label: str | None = None
    """The class column beside such cells."""
    threshold: Annotated[int, Meta(ge=1, le=255)] | Literal["off"] | None = None
    """Greys from here up are white, which is class 1. `off` takes each value for a class."""
    is_binary: bool = False
    """The threshold was inferred from the first masks, so all must be black and white."""
    may_be_absent: bool = False
    """A row whose cell is empty gets a mask of nothing but 0."""

    def __post_init__(self) -> None:
        for colour in self.colours if isinstance(self.colours, dict) else ():
            colours.packed(colour)

    def resolve(self, key: str, folder: str, encoding: str) -> Self:
        if not isinstance(self.colours, str):
            return self
        path = storage.join(folder, self.colours)
        text = read_text(path, encoding)
        try:
            if not path.lower().endswith(".json") and (classes := colours.legend(text)):
                return self.replace(colours=colours.colour_map(classes))
            given = msgspec.json.decode(text, type=dict[str, ClassId])
            return self.replace(colours={f"#{colours.packed(c):06x}": n for c, n in given.items()})
        except (msgspec.MsgspecError, ValueError) as error:
            example = '{"0,0,0": 0, "#800000": 1}'
            raise UsageError(f"{path} is not a colour map like {example}: {error}") from error

    def uses_outlines(self) -> bool:
        return bool(self.rle) or self.source is None

    def bind(self, columns: Columns) -> Self:
        has_files = self.source or any(map(columns.has, MASK_COLUMNS))
        if self.rle or (columns.box_attributes is not None and not has_files):
            return self
        source = columns.choose(self.source, MASK_COLUMNS, "mask", "--mask")
        found = dict(columns.colours) if columns.colours else None
        may_be_absent = self.may_be_absent or columns.has_empty_masks
        return self.replace(
            source=source, colours=self.colours or found, may_be_absent=may_be_absent
        )

    def optional_templates(self) -> list[str]:
        return self.templates() if self.may_be_absent else []

    def as_source(self) -> Self:
        return self.replace(threshold=None, is_binary=False, may_be_absent=False)

    def label_names(self, row: Row) -> list[str]:
        boxes = row.annotation.boxes if row.annotation and self.uses_outlines() else []
        return list(dict.fromkeys(box.label for box in boxes if box.label != IGNORED))

    def infer(self, probes: Sequence[LoadedRow]) -> Self:
        if self.source is None or self.rle:
            return self
        refusals = []
        for probe in probes:
            try:
                self._classes(probe.file(self.source), probe.max_pixels)
                return self
            except Reject as reject:
                if reject.reason == "colour_mask":
                    refusals.append(reject.detail)
            except KeyError:  # The file is missing, which its own row will report.
                continue
        if refusals:
            raise UsageError(refusals[0])
        return self

    def templates(self) -> list[str]:
        return [self.source] if self.source and not self.rle else []

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert geometry
        classes = self._part(key, loaded, geometry)
        counts = Image.fromarray(classes).histogram()
        loaded.observed.mask_values |= {n for n, count in enumerate(counts) if count}
        return self._store(key, classes, geometry)

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        assert geometry
        classes = self._part(key, loaded, geometry)
        return not ((classes != 0) & (classes != self.ignore)).any()

    def _part(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Array:
        """Upright, and cut to the geometry's region."""
        name, region = "".join(fill(t, loaded.row) for t in self.templates()), geometry.region
        if region and (raster := loaded.rasters.get(name)):
            if (turn := geometry.annotation_turn(raster.size, self.frame, "mask")) == 1:
                return self._of_raster(raster, region)
            read = functools.partial(self._of_raster, raster, (0, 0, *raster.size))
            return cut_out(turn_pixels(loaded.once(key, read), turn), region)

        def whole() -> Array:
            if self.uses_outlines():
                return self._drawn(loaded, geometry)
            if not name:
                return np.zeros(geometry.upright[::-1], np.uint8)
            found = self._classes(loaded.files[name], loaded.max_pixels, loaded.observed)
            return self._upright(found, geometry)

        classes = loaded.once(key, whole)
        return cut_out(classes, region) if region else classes

    def _of_raster(self, raster: "Raster", region: Region) -> Array:
        known = self.colours if isinstance(self.colours, dict) else {}
        if raster.is_lossy and not isinstance(self.threshold, int):
            raise _lossy(255)
        values = raster.read(region)
        if isinstance(self.threshold, int):
            return self._cut(values[..., :3].max(axis=2), self.threshold)
        if by_colour := values.shape[2] > 1 or (raster.has_palette and bool(known)):
            read = raster.picture(None).decode_region
            assert read
            values = colours.from_colours(encode.rgb_of(read(region)), known)
        classes = _as_classes(values.reshape(values.shape[:2]))
        return (
            colours.from_greys(classes, known, self.ignore) if known and not by_colour else classes
        )

    def _drawn(self, loaded: LoadedRow, geometry: Geometry) -> Array:
        """Draws the objects into a mask of classes. Where they overlap, the later one wins."""
        annotation = loaded.row.annotation
        assert annotation
        turn = geometry.annotation_turn(annotation.size, self.frame, "annotation")
        size = turned(geometry.upright, turn)
        decode.admit(size, loaded.max_pixels, 4)
        classes = np.zeros(size[::-1], np.uint8)
        for box in annotation.boxes:
            if not box.outlines:
                loaded.adjustments.append(("box_without_mask", describe(box)))
            number = self.ignore if box.label == IGNORED else loaded.number(box.label)
            classes[outlines.draw(box, size, annotation.fractions)] = number
        return turn_pixels(classes, turn)

    def renumber(self, key: str, loaded: LoadedRow, labels: Mapping[int, str]) -> Fields:
        if not (changes := loaded.row.cells.get(NEW_CLASSES)):
            return {}
        table = np.arange(256, dtype=np.uint8)
        for old, new in msgspec.json.decode(changes, type=dict[int, int]).items():
            table[old] = new
        classes = self._as_stored()._classes(loaded.stored[key].values[0])
        return {key: blobs(encode.to_file(table[classes], "png"))}

    def transcode(self, key: str, loaded: LoadedRow, geometry: Geometry) -> Fields:
        if geometry.keeps_size:
            return {}
        classes = self._as_stored()._classes(loaded.stored[key].values[0], loaded.max_pixels)
        classes = self._upright(classes, geometry)
        return self._store(
            key, cut_out(classes, geometry.region) if geometry.region else classes, geometry
        )

    def _upright(self, classes: Array, geometry: Geometry) -> Array:
        size = (classes.shape[1], classes.shape[0])
        return turn_pixels(classes, geometry.annotation_turn(size, self.frame, "mask"))

    def _store(self, key: str, part: Array, geometry: Geometry) -> Fields:
        fields = {key: blobs(encode.to_file(move_part(part, geometry, self.ignore), "png"))}
        return fields | ({self.format_key: blobs("png")} if self.format_key else {})

    def _as_stored(self) -> Self:
        """Returns the feature that reads what this one has written."""
        return self.replace(colours=None, threshold=None)

    def levels(self, data: bytes, max_pixels: int) -> binary_masks.Levels:
        return self._greys(decode.open_image(data, max_pixels), max_pixels)[1]

    def _greys(self, image: Image.Image, max_pixels: int) -> tuple[Array, binary_masks.Levels]:
        decode.admit(image.size, max_pixels, _GREY_BYTES)
        with decode.decoding():
            greys, is_grey = binary_masks.greys_of(binary_masks.painted(image))
        if not is_grey:
            return greys, binary_masks.Levels.OTHER
        return greys, binary_masks.levels_of(greys, is_lossy=image.format in _LOSSY_FORMATS)

    def _cut(self, greys: Array, threshold: int) -> Array:
        classes = (greys >= threshold).astype(np.uint8)
        if isinstance(self.colours, dict) and self.colours:
            return colours.from_greys(classes * np.uint8(255), self.colours, self.ignore)
        return classes

    def _classes(
        self, data: bytes, max_pixels: int = limits.STORED_PIXELS, observed: Observed | None = None
    ) -> Array:
        image = decode.open_image(data, max_pixels)
        if (pages := decode.pages_in(image, data)) > 1:
            detail = (
                f"The mask holds {pages:,} pages. An array feature with `mask = true` keeps all."
            )
            raise Reject("several_frames", detail)
        if isinstance(self.threshold, int):
            greys, levels = self._greys(image, max_pixels)
            if observed and self.is_binary and levels == binary_masks.Levels.OTHER:
                observed.warning_codes |= {NOT_BINARY}
            return turn_pixels(self._cut(greys, self.threshold), decode.orientation_of(image))
        if image.format in _LOSSY_FORMATS:
            raise _lossy(int(self._greys(image, max_pixels)[0].max()))
        orientation = decode.orientation_of(image)
        with decode.decoding():
            image = binary_masks.painted(image)
        # A palette mask's classes are its indices, unless a colour map says otherwise.
        by_colour = len(image.getbands()) > 1 or (image.mode == "P" and self.colours)
        if by_colour:
            decode.admit(image.size, max_pixels, _COLOUR_BYTES)
        with decode.decoding():
            image.load()
        known = self.colours if isinstance(self.colours, dict) else {}
        values = np.asarray(image.convert("RGB") if by_colour else image)
        values = colours.from_colours(values, known) if by_colour else values
        classes = _as_classes(values != 0 if image.mode == "1" else values)
        if known and not by_colour:
            is_white = image.mode == "1" and 0xFFFFFF in map(colours.packed, known)
            classes = colours.from_greys(classes * 255 if is_white else classes, known, self.ignore)
        return turn_pixels(classes, orientation)

    def schema(self, key: str) -> dict[str, FieldSpec]:
        main = FieldSpec("bytes", 1, 0, "class mask", "png", "uint8", (-1, -1, 1))
        return {key: main, **({self.format_key: FieldSpec("bytes")} if self.format_key else {})}

    def decode(self, key: str, fields: Fields) -> Values:
        try:
            return {key: self._as_stored()._classes(fields[key].values[0])[..., None].copy()}
        except Reject as reject:
            raise BadRecord(f"the mask does not decode: {reject.detail}", "bad_mask") from reject

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        return {key: tf.io.decode_png(parsed[key], channels=1)}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        classes = self.decode(key, fields)[key]
        if decode.open_header(fields[key].values[0]).mode == "P":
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


def _lossy(highest: int) -> Reject:
    return Reject(
        "lossy_mask",
        "The mask is a JPEG and is not plainly black and white, so its classes are blurred. If "
        f"it has only two, --mask-threshold {max(1, (highest + 1) // 2)} separates them. For more "
        "classes, use the original lossless masks.",
    )


def _as_classes(values: Array) -> Array:
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 255:
        raise Reject("wrong_type", "The mask's values are not classes from 0 to 255.")
    return values.astype(np.uint8)
