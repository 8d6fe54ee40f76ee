"""Numbers with every band and bit kept: sliced, stacked, normalised and then cast."""

import collections
import contextlib
import functools
import io
import itertools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, field

from shardwright import storage
from shardwright.containers.fields import Fields, blobs
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role, Values
from shardwright.imaging import arrays, blank
from shardwright.imaging.decoders import dicom
from shardwright.imaging.geometry import Geometry, Region, Size, cut_out
from shardwright.manifest.columns import IMAGE_COLUMNS, Columns, fill
from shardwright.runtime import limits, memory
from shardwright.runtime.dtypes import Array, DType

if TYPE_CHECKING:
    from shardwright.imaging.tile import Tile


class _Moments(msgspec.Struct):
    mean: list[float]
    variance: list[float]


class _StatsFile(msgspec.Struct):
    features: dict[str, _Moments]


class ArrayFeature(Feature, tag="array", frozen=True, kw_only=True):
    suffixes = (*arrays.SUFFIXES, ".tif", ".tiff", ".png", *dicom.SUFFIXES)

    source: str | Annotated[list[str], Meta(min_length=1)] | None = field(default=None, name="from")
    member: str | None = None
    optional: bool = False
    source_shape: list[int] | None = None
    source_dtype: DType | None = None
    source_dtypes: list[DType] | None = None
    """One for each file, where the bands differ in type."""
    slice: str | None = None
    nodata: float | None = None
    mean: list[float] | None = None
    variance: list[Annotated[float, Meta(gt=0)]] | None = None
    stats: str | None = None
    fill: float | None = None
    dtype: DType | None = None
    shape: list[int] | None = None
    encoding: Literal["raw", "tensor"] = "tensor"
    mask: bool = False
    """True if the array holds classes, and is drawn over the picture."""

    def __post_init__(self) -> None:
        _index(self.slice)
        if self.source_dtypes and len(self.source_dtypes) != len(self.templates()):
            raise ValueError("`source_dtypes` needs one type for each file in `from`")
        if len(self.mean or ()) != len(self.variance or ()):
            raise ValueError("`mean` and `variance` need one value each for every band")
        if self.fill is not None and self.dtype and _unfit(np.array([self.fill]), self.dtype).any():
            raise ValueError(f"`fill` must be a value that {self.dtype} can hold")

    @property
    def role(self) -> Role:
        return "mask" if self.mask else "picture"

    def resolve(self, key: str, folder: str, encoding: str) -> Self:
        if self.stats is None:
            return self
        path = storage.join(folder, self.stats)
        try:
            moments = msgspec.json.decode(storage.read(path), type=_StatsFile).features[key]
        except (msgspec.MsgspecError, KeyError):
            message = f"{path} is not the output of `shardwright stats --json` for {key!r}."
            raise UsageError(message) from None
        variance = [value or 1.0 for value in moments.variance]  # A constant band becomes zeros.
        return self.replace(stats=None, mean=moments.mean, variance=variance)

    def bind(self, columns: Columns) -> Self | None:
        if self.optional and not all(map(columns.has, self.templates())):
            return None
        if isinstance(self.source, list):
            return self.replace(source=[columns.require(one, "`from`") for one in self.source])
        return self.replace(source=columns.choose(self.source, IMAGE_COLUMNS, "array", "--image"))

    def infer(self, probes: Sequence[LoadedRow]) -> Self | None:
        templates = self.templates()
        present = [t for t in probes if all(t.has(fill(path, t.row)) for path in templates)]
        if self.optional and not present:
            return None
        if self.dtype and (self.shape is not None or self.encoding == "tensor"):
            return self
        seen: collections.Counter[tuple[tuple[int, ...], tuple[str, ...]]] = collections.Counter()
        why = "No file of the first rows was found."
        for probe in present:
            try:
                if probe.tile_size:
                    sides = (min(side, probe.tile_size) for side in self.extent("", probe)[0])
                    probe.tile = (0, 0, next(sides), next(sides))
                values = self._stack(parts := self._parts(probe))
            except Reject as reject:
                why = reject.detail
            else:
                seen[values.shape, tuple(part.dtype.name for part in parts)] += 1
            probe.forget_pixels()
        if not seen:
            raise UsageError(f"Cannot tell the shape and type of {templates[0]!r}. {why}")
        shape, found = seen.most_common(1)[0][0]
        if self.shape is None and self.encoding == "raw":
            self = self.replace(shape=list(shape))
        if self.dtype or self.mean:
            return self.replace(dtype=self.dtype or "float32")
        if len(set(found)) > 1:
            return self.replace(dtype=np.result_type(*found).name, source_dtypes=list(found))
        return self.replace(dtype=found[0], source_dtype=found[0])

    def templates(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source or []

    def measure(self, key: str, loaded: LoadedRow) -> Array:
        values = self._load(loaded)
        bad = self._gaps(values)
        if bad.any() and self.fill is None:
            raise self._gap_reject(bad)
        values = np.where(bad, np.nan, values) if bad.any() else values
        return values if values.ndim > 2 else values[..., None]

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        assert self.dtype
        values = self._load(loaded)
        bad = self._gaps(values)
        if self.fill is None and bad.any():
            raise self._gap_reject(bad)
        with np.errstate(all="ignore"):
            values = self._normalise(values)
            if values.dtype.kind == "f" and np.dtype(self.dtype).kind in "iu":
                values = np.rint(values)
            unfit = _unfit(values, self.dtype)
            if self.fill is None and unfit.any():
                raise Reject(
                    "overflow",
                    f"The value {values[unfit].flat[0]} does not fit {self.dtype}. "
                    "Choose a wider `dtype`, or give a `fill` value.",
                )
            values = values.astype(self.dtype)
        if self.fill is not None:
            values[bad | unfit] = self.fill
        data = tensor.to_raw(values) if self.encoding == "raw" else tensor.serialize(values)
        return {key: blobs(data)}

    def extent(self, key: str, loaded: LoadedRow) -> tuple[Size, Region]:
        size = self._tiled_size(loaded, self.templates()[0])
        return size, (0, 0, *size)

    def is_empty(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> bool:
        values = self._load(loaded)
        return bool((self._gaps(values) | (values == (0 if self.mask else values[0, 0]))).all())

    def _tiled_size(self, loaded: LoadedRow, template: str) -> Size:
        name = fill(template, loaded.row)
        if name in loaded.rasters:
            return loaded.rasters[name].size
        shape = self._sliced(self._whole(loaded, name), name).shape
        if (
            len(shape) < 2
            or not all(shape)
            or (
                len(shape) > 2
                and shape[0] <= 16 < min(shape[1:])
                and shape[0] < loaded.tile_size < shape[2]
            )
        ):
            detail = f"{name} has shape {list(shape)}. Tiles need height and width first."
            raise Reject("wrong_shape", detail)
        return shape[1], shape[0]

    def _whole(self, loaded: LoadedRow, name: str) -> Array:
        load = functools.partial(
            arrays.load, loaded.files[name], name, self.member, loaded.max_bytes
        )
        values = loaded.once((name, self.member), load)
        self._require_shape(list(values.shape), name)
        return values

    def _require_shape(self, shape: list[int], name: str) -> None:
        if self.source_shape not in (None, shape):
            raise Reject("wrong_shape", f"{name} has shape {shape}, not {self.source_shape}.")

    def _sliced(self, values: Array, name: str) -> Array:
        try:
            return np.asarray(values[_index(self.slice)])
        except IndexError:
            detail = f"{name} has shape {list(values.shape)}, which has no [{self.slice}]."
            raise Reject("wrong_shape", detail) from None

    def _tile_of(self, loaded: LoadedRow, template: str, tile: Region) -> Array:
        name = fill(template, loaded.row)
        loaded.require_extent(self._tiled_size(loaded, template), name)
        if not (raster := loaded.rasters.get(name)):
            return cut_out(self._sliced(self._whole(loaded, name), name), tile)
        values = raster.read(tile)
        values = values[..., 0] if values.shape[2] == 1 else values
        self._require_shape([*raster.size[::-1], *values.shape[2:]], name)
        if (sliced := self._sliced(values, name)).shape[:2] != values.shape[:2]:
            raise Reject(
                "wrong_shape", f"{name} is read by tiles, so `slice` may only choose bands."
            )
        return sliced

    def _load(self, loaded: LoadedRow) -> Array:
        return self._stack(self._parts(loaded))

    def _stack(self, parts: list[Array]) -> Array:
        values = parts[0]
        if isinstance(self.source, list):
            parts = [part if part.ndim > 2 else part[..., None] for part in parts]
            if len({part.shape[:-1] for part in parts}) > 1:
                shapes = [list(part.shape) for part in parts]
                raise Reject("wrong_shape", f"The bands differ in shape: {shapes}.")
            values = np.concatenate(parts, axis=-1)
        if self.shape is not None and list(values.shape) != self.shape:
            raise Reject("wrong_shape", f"The shape is {list(values.shape)}, not {self.shape}.")
        return values

    def _parts(self, loaded: LoadedRow) -> list[Array]:
        dtypes = self.source_dtypes or itertools.repeat(self.source_dtype)
        return [self._part(loaded, *one) for one in zip(self.templates(), dtypes, strict=False)]

    def _part(self, loaded: LoadedRow, template: str, dtype: str | None) -> Array:
        name = fill(template, loaded.row)
        if loaded.tile:
            values = self._tile_of(loaded, template, loaded.tile)
        else:
            values = self._sliced(self._whole(loaded, name), name)
        if dtype not in (None, values.dtype.name):
            raise Reject("wrong_type", f"{name} holds {values.dtype.name}, not {dtype}.")
        # Casting, normalising and serializing each make a copy.
        widest = 8 if self.mean else np.dtype(self.dtype or values.dtype).itemsize
        needed = values.size * (2 * values.itemsize + 4 * widest + 2)
        if needed * len(self.templates()) > limits.DECODING_BYTES * max(
            1, loaded.max_bytes / (1 << 30)
        ):
            detail = f"{name} has {values.size:,} values. Take a `slice`, or raise --max-file-mb."
            raise Reject("too_large", detail)
        loaded.once((name, "room"), lambda: memory.reserve(needed))
        return np.array(values, order="C")

    def _gaps(self, values: Array) -> Array:
        bad: Array = ~np.isfinite(values)
        if self.nodata is not None:
            with contextlib.suppress(OverflowError), np.errstate(all="ignore"):
                bad |= values == self.nodata
        return np.asarray(bad)

    def _gap_reject(self, bad: Array) -> Reject:
        detail = f"{bad.sum():,} values are NaN, infinite or `nodata`. Give a `fill` value."
        return Reject("not_finite", detail)

    def _normalise(self, values: Array) -> Array:
        if not self.mean or not self.variance:
            return values
        bands = values.shape[-1] if values.ndim > 2 else 1
        if len(self.mean) not in (1, bands):
            detail = f"There are {bands} bands, but means for {len(self.mean)}."
            raise Reject("wrong_shape", detail)
        centred = np.subtract(values, self.mean, dtype=np.float64)
        return np.divide(centred, np.sqrt(self.variance), out=centred)

    def schema(self, key: str) -> dict[str, FieldSpec]:
        if self.encoding == "tensor" or self.shape is None or self.dtype is None:
            return {key: FieldSpec("bytes", meaning="array", encoding=self.encoding)}
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        meaning = f"array {self.dtype}{self.shape}"
        return {key: FieldSpec("bytes", 1, size, meaning, "raw", self.dtype, self.shape)}

    def decode(self, key: str, fields: Fields) -> Values:
        data = fields[key].values[0]
        if self.encoding == "tensor":
            return {key: tensor.parse(data)}
        assert self.dtype and self.shape is not None
        return {key: tensor.from_raw(data, self.dtype, self.shape)}

    def is_blank(self, key: str, fields: Fields) -> bool:
        data = fields[key].values[0]
        return blank.may_be(data, is_file=False) and blank.is_flat(self.decode(key, fields)[key], 0)

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        dtype = tf.as_dtype(self.dtype)
        if self.encoding == "tensor":
            return {key: tf.ensure_shape(tf.io.parse_tensor(parsed[key], dtype), self.shape)}
        if self.dtype in ("uint32", "uint64"):  # decode_raw knows only their signed twins.
            flat = tf.bitcast(tf.io.decode_raw(parsed[key], tf.as_dtype(self.dtype[1:])), dtype)
        else:
            flat = tf.io.decode_raw(parsed[key], dtype)
        return {key: tf.reshape(flat, self.shape)}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        values = self.decode(key, fields)[key]
        if values.dtype.name != self.dtype:
            raise BadRecord(f"it holds {values.dtype.name}, not {self.dtype}", "wrong_type")
        if self.shape not in (None, list(values.shape)):
            raise BadRecord(f"its shape is {list(values.shape)}, not {self.shape}", "wrong_size")
        ours_and_whole = self.source and math.isfinite(self.fill or 0)
        if ours_and_whole and not np.isfinite(values).all():
            raise BadRecord("it holds NaN or infinity", "not_finite")

    def draw(self, key: str, values: Values, tile: "Tile") -> None:
        if values[key].ndim >= 2 and values[key].size:
            (tile.add_mask if self.mask else tile.show_bands)(values[key])

    def extract(self, key: str, fields: Fields) -> tuple[str, bytes]:
        buffer = io.BytesIO()
        np.save(buffer, self.decode(key, fields)[key])
        return ".npy", buffer.getvalue()


def _index(text: str | None) -> tuple[Any, ...]:
    """NumPy's notation for basic indexing, such as `..., 4` or `0:64, ::2`."""
    index: list[Any] = []
    for part in text.replace(" ", "").split(",") if text else ["..."]:
        if part == "...":
            index.append(...)
        elif re.fullmatch(r"-?\d+", part):
            index.append(int(part))
        elif re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?[1-9]\d*)?)?", part):
            index.append(slice(*(int(end) if end else None for end in part.split(":"))))
        else:
            raise ValueError(f"slice {text!r} is not like '..., 4' or '0:64, :, 1:4'")
    return tuple(index)


def _unfit(values: Array, dtype: str) -> Array:
    """Marks the values that a cast to `dtype` would overflow."""
    if np.can_cast(values.dtype, dtype):
        return np.zeros(values.shape, bool)
    if dtype == "bool":
        return np.asarray((values != 0) & (values != 1))
    if dtype.startswith("float"):
        return np.asarray(
            np.abs(values.astype(np.float64, copy=False)) > float(np.finfo(dtype).max)
        )
    bounds = np.iinfo(dtype)
    wide = values.astype(np.float64) if values.dtype.kind == "f" else values
    return np.asarray(~((wide >= bounds.min) & (wide < bounds.max + 1)))
