"""The options that all readers share: what they mean, and where they move a point.

The arithmetic is written once, over `Ops`, which NumPy and TensorFlow each supply.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from shardwright.errors import UsageError, choices
from shardwright.features.base import Values
from shardwright.features.caption import CaptionFeature
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.instances import InstancesFeature
from shardwright.features.pair import PairFeature
from shardwright.features.protocols import Labelled
from shardwright.imaging.geometry import Resize, parse_resize
from shardwright.manifest.rows import CORNERS
from shardwright.readers.mirroring import mirror_order

Resizing = int | tuple[int, int] | str | None
Scaling = tuple[Sequence[float], Sequence[float]]
"""Means and deviations."""
Scale = str | Scaling | None

MIXED_SIZES = (
    "These images may differ in size, so a batch of them needs `resize`, as in resize='crop:224'. "
    "Aspect buckets need none with .tf(batch=N) or .torch(batch=N)."
)
CAPTION_BITS = 21
"""Of a sample's random number, the bits from here up draw its caption. Lower ones crop and flip."""
# They are for 8 bits, and grow with the range of a deeper type.
_SCALES: dict[str, Scaling] = {
    "0-1": ([0.0], [255.0]),
    "imagenet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
}


class Ops(Protocol):
    def minimum(self, a: Any, b: Any, /) -> Any: ...
    def maximum(self, a: Any, b: Any, /) -> Any: ...
    def round(self, a: Any, /) -> Any: ...
    def floor(self, a: Any, /) -> Any: ...
    def where(self, condition: Any, a: Any, b: Any, /) -> Any: ...
    def stack(self, parts: list[Any], axis: int, /) -> Any: ...
    def reshape(self, a: Any, shape: list[int], /) -> Any: ...
    def cast(self, a: Any, dtype: str, /) -> Any: ...
    def gather(self, a: Any, at: list[int], axis: int, /) -> Any: ...
    def keep(self, a: Any, kept: Any, /) -> Any:
        """The rows of `a` where `kept` is true. `a` may also be empty."""


class Axis(NamedTuple):
    """`window` pixels from `start` of `size` become `scaled`, at `offset` in `canvas`."""

    size: Any
    start: Any
    window: Any
    scaled: Any
    canvas: Any
    offset: Any

    def times(self, factor: int) -> "Axis":
        return Axis(*(part * factor for part in self))

    def within(self, ops: Ops, fractions: Any) -> Any:
        """Turns fractions of the picture into fractions of the window."""
        return (ops.cast(fractions, "float64") * self.size - self.start) / self.window

    def placed(self, ops: Ops, within: Any) -> Any:
        pixels = self.offset + ops.minimum(ops.maximum(within, 0.0), 1.0) * self.scaled
        return ops.cast(pixels / self.canvas, "float32")


@dataclasses.dataclass(frozen=True)
class Options:
    resize: Resizing = None
    random_crop: bool = False
    flip: bool = False
    scale: Scale = None
    pairs: bool | str = False
    multi_hot: bool = False
    channels_first: bool = False


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The options, for the features of some chosen rows."""

    options: Options
    features: Features
    name_key: str | None
    classes: int
    other_arrays: frozenset[str] = frozenset()
    """The arrays that do not lie over the first picture, such as a camera's matrix. They stay."""

    def __post_init__(self) -> None:
        options, features = self.options, self.features
        if options != Options() and not features.in_role("picture"):
            raise UsageError("These options need an image or an array, and the records have none.")
        if isinstance(options.scale, str) and options.scale not in _SCALES:
            raise UsageError(
                "`scale` must be '0-1', 'imagenet', or a pair of means and deviations."
            )
        if isinstance(options.pairs, str) and options.pairs not in features.schema:
            raise UsageError(
                f"`pairs` is not a key of these records. {choices(options.pairs, features.schema)}"
            )
        if self.resize and self.resize.mode == "buckets":
            raise UsageError(
                "Buckets are made by `convert`. Read them with `batch`, and no resize."
            )
        if self.resize and any(side % self._step for side in self.resize[1:]):
            raise UsageError(
                f"The image is {self._step} times as large as its target, so the sides of "
                f"`resize` must be multiples of {self._step}."
            )
        if options.pairs and not self._targets:
            raise UsageError(
                "pairs=True needs a label, a mask, boxes, a caption or an id, and this split has "
                "none."
            )
        if options.multi_hot and not self.classes:
            raise UsageError("multi_hot needs a dataset that knows its labels.")
        shapes = tuple(f"{key}/{name}" for key in self.boxes for name in ("mask", "keypoint"))
        if self.moves_points and (stuck := [key for key in features if key.startswith(shapes)]):
            raise UsageError(f"{stuck[0]} cannot follow a crop or a flip. Use a plain resize.")
        _ = self.scalings, self.mirror_orders  # These refuse what cannot be done.

    @functools.cached_property
    def resize(self) -> Resize | None:
        given = self.options.resize
        try:
            if not given:
                return None
            if isinstance(given, str):
                return parse_resize(given)
            height, width = given if isinstance(given, tuple | list) else (given, given)
            return parse_resize(f"{width}x{height}")
        except (ValueError, TypeError) as error:
            raise UsageError(f"{error}. It may also be a side, or (height, width).") from None

    @functools.cached_property
    def picture(self) -> str:
        return next(iter(self.features.in_role("picture")), "")

    @functools.cached_property
    def pictures(self) -> list[str]:
        """The keys of the pictures that are changed together."""
        keys = self.features.in_role("picture")
        return [key for key in keys if key not in self.other_arrays]

    @functools.cached_property
    def mirror_orders(self) -> dict[str, list[int]]:
        """The order of the keypoints after a flip, by the key of their objects."""
        orders = {}
        for key, feature in self.features.having(InstancesFeature).items():
            if feature.keypoints:
                unchanged = list(range(len(feature.keypoints)))
                orders[key] = mirror_order(key, feature) if self.options.flip else unchanged
        return orders

    @functools.cached_property
    def masks(self) -> dict[str, int]:
        """The value that pads each mask, by its key."""
        return {
            key: getattr(self.features[key], "ignore", 0) for key in self.features.in_role("mask")
        }

    @functools.cached_property
    def boxes(self) -> list[str]:
        return self.features.in_role("boxes")

    @functools.cached_property
    def mask_stacks(self) -> list[str]:
        return [f"{key}/mask" for key in self.boxes if getattr(self.features[key], "masks", False)]

    @functools.cached_property
    def index_labels(self) -> list[str]:
        labels = (key for key in self.features.having(Labelled) if key not in self.boxes)
        return [key for key in labels if not getattr(self.features[key], "one_hot", False)]

    @functools.cached_property
    def target(self) -> str:
        """The key of a pair's second picture, or an empty one."""
        return self.features.pair[1] if self.features.pair else ""

    @functools.cached_property
    def measurements(self) -> list[str]:
        """The pictures whose values are neither mixed nor scaled, such as a depth map."""
        return [key for key, one in self.features.having(PairFeature).items() if one.is_measurement]

    @functools.cached_property
    def drawn_caption(self) -> str:
        """The key of the captions of which `pairs` draws one, or an empty one."""
        own = self.features.having(CaptionFeature)
        key = self._targets if self.options.pairs and isinstance(self._targets, str) else ""
        return key if key in own and own[key].several else ""

    @functools.cached_property
    def _step(self) -> int:
        """How many of the first picture's pixels lie along one pixel of a smaller target."""
        return next((one.scale for one in self.features.having(PairFeature).values()), 1)

    @functools.cached_property
    def changes_nothing(self) -> bool:
        return self.options == Options()

    @property
    def is_random(self) -> bool:
        return self.options.random_crop or self.options.flip or bool(self.drawn_caption)

    @property
    def reshapes(self) -> bool:
        return bool(self.resize) or self.options.random_crop or self.options.flip

    @property
    def moves_points(self) -> bool:
        return (
            bool(self.resize and self.resize.mode in ("crop", "pad"))
            or self.options.random_crop
            or self.options.flip
        )

    @functools.cached_property
    def scalings(self) -> dict[str, Scaling]:
        """The means and deviations of each picture.

        A named scale leaves an array of floats beside an image as it is.
        """
        scale, scalings = self.options.scale, dict[str, Scaling]()
        if not scale:
            return scalings
        for key in (key for key in self.pictures if key not in self.measurements):
            dtype = np.dtype(getattr(self.features[key], "dtype", None) or "uint8")
            if not isinstance(scale, str):
                scalings[key] = scale
            elif dtype.kind in "ub":
                factor = (1 if dtype.kind == "b" else np.iinfo(dtype).max) / 255
                means, deviations = ([factor * one for one in part] for part in _SCALES[scale])
                scalings[key] = means, deviations
            elif key == self.picture:
                raise UsageError(
                    f"{key} holds {dtype}, which has no range that {scale!r} could assume. "
                    "Give scale=(means, deviations), as `shardwright stats` measures them."
                )
        for key, scaling in scalings.items():
            count, shape = len(scaling[0]), list(getattr(self.features[key], "shape", None) or ())
            bands = shape[2] if len(shape) == 3 else 3 if not shape else 1
            if count not in (1, bands) and (bands > 1 or len(shape) == 2):
                raise UsageError(f"scale has {count} means, and {key} has {bands} band(s).")
        return scalings

    def axes(self, ops: Ops, height: Any, width: Any, place: Any) -> tuple[Axis, Axis]:
        """Down and across, in whole pixels held as float64. `place` is random, from 0 to 1."""
        down, across = self._axes(ops, height / self._step, width / self._step, place)
        return down.times(self._step), across.times(self._step)

    def axes_of_target(self, first: tuple[Axis, Axis]) -> tuple[Axis, Axis]:
        """Returns the image's axes in the pixels of its target, so that the two stay aligned."""
        scale = self.features.having(PairFeature)[self.target].scale
        down, across = (Axis(*(part / self._step * scale for part in axis)) for axis in first)
        return down, across

    def _axes(self, ops: Ops, height: Any, width: Any, place: Any) -> tuple[Axis, Axis]:
        mode, wide, high = self.resize or Resize("", self._step, self._step)
        wide, high = wide // self._step, high // self._step
        window = scaled = sizes = [height, width]
        if mode == "crop" or self.options.random_crop:
            aspect = (high, wide) if mode == "crop" else (1, 1)
            unit = ops.minimum(height / aspect[0], width / aspect[1])
            window = scaled = [ops.maximum(ops.round(unit * side), 1.0) for side in aspect]
        if mode in ("crop", "stretch"):
            scaled = [height * 0 + side for side in (high, wide)]
        elif mode:
            factor = (ops.maximum if mode == "short" else ops.minimum)(
                high / window[0], wide / window[1]
            )
            factor = factor if mode == "pad" else ops.minimum(factor, 1.0)
            scaled = [ops.maximum(ops.round(side * factor), 1.0) for side in window]
        canvas = [height * 0 + side for side in (high, wide)] if mode == "pad" else scaled
        rooms = [size - side for size, side in zip(sizes, window, strict=True)]
        starts = [ops.floor(place * (r + 1) if self.options.random_crop else r / 2) for r in rooms]
        offsets = [
            ops.floor((whole - side) / 2) for whole, side in zip(canvas, scaled, strict=True)
        ]
        down, across = (
            Axis(*parts)
            for parts in zip(sizes, starts, window, scaled, canvas, offsets, strict=True)
        )
        return down, across

    def axes_beside(
        self, ops: Ops, first: tuple[Axis, Axis], height: Any, width: Any, place: Any
    ) -> tuple[Axis, Axis]:
        """Returns the axes of a further picture, whose window shows what the first one's does."""

        def aligned(own: Axis, lead: Axis) -> Axis:
            room, leads_room = own.size - own.window, lead.size - lead.window
            start = ops.round(lead.start * room / ops.maximum(leads_room, 1.0))
            return own._replace(start=ops.where(leads_room > 0, start, own.start))

        down, across = self.axes(ops, height, width, place)
        return aligned(down, first[0]), aligned(across, first[1])

    def moved_objects(
        self, ops: Ops, values: Values, axes: tuple[Axis, Axis], flipped: Any
    ) -> Values:
        """Boxes and keypoints in the new picture. An object outside it goes, with all its lists."""
        moved = Values()
        for key in self.boxes if self.moves_points else ():
            boxes = values[f"{key}/bbox"]
            y0, x0, y1, x1 = (axes[at % 2].within(ops, boxes[:, at]) for at in range(4))
            kept = (y0 < 1) & (x0 < 1) & (y1 > 0) & (x1 > 0)
            y0, x0, y1, x1 = (
                axes[at % 2].placed(ops, side) for at, side in enumerate((y0, x0, y1, x1))
            )
            x0, x1 = ops.where(flipped, 1 - x1, x0), ops.where(flipped, 1 - x0, x1)
            own = {name: value for name, value in values.items() if name.startswith(f"{key}/")}
            own |= dict(
                zip((f"{key}/bbox/{corner}" for corner in CORNERS), (x0, y0, x1, y1), strict=True)
            )
            own[f"{key}/bbox"] = ops.stack([y0, x0, y1, x1], 1)
            if names := getattr(self.features[key], "keypoints", None):
                own |= _moved_keypoints(ops, key, own, self.mirror_orders[key], axes, flipped)
            for name, value in own.items():
                if names and re.search("/keypoint/(x|y|visibility|text)$", name):
                    moved[name] = ops.reshape(
                        ops.keep(ops.reshape(value, [-1, len(names)]), kept), [-1]
                    )
                else:
                    moved[name] = ops.keep(value, kept)
        return moved

    def paired(self, values: Values) -> Any:
        if not self.options.pairs:
            return values
        if isinstance(targets := self._targets or "", str):
            return values[self.picture], values[targets]
        return values[self.picture], {name: values[key] for name, key in targets.items()}

    @functools.cached_property
    def _targets(self) -> str | dict[str, str] | None:
        features = self.features
        if isinstance(self.options.pairs, str) or self.target:
            return self.options.pairs if isinstance(self.options.pairs, str) else self.target
        labels, own = features.in_role("label")[:1], list(features.having(CategoryFeature))
        if own and (labels or not self.name_key):
            apart = [features[key].templates() for key in own]
            return {
                key: key
                for key in labels + own
                if key in own or features[key].templates() not in apart
            }
        if labels or self.masks:
            return [*labels, *self.masks][0]
        for key in self.boxes:
            names = {"boxes": "bbox", "labels": "class/label"}
            names |= {"masks": "mask"} if f"{key}/mask" in self.mask_stacks else {}
            names |= {"keypoints": "keypoints"} if getattr(features[key], "keypoints", None) else {}
            return {name: f"{key}/{part}" for name, part in names.items()}
        return next(iter(features.having(CaptionFeature)), self.name_key)


def _moved_keypoints(
    ops: Ops, key: str, values: Values, order: list[int], axes: tuple[Axis, Axis], flipped: Any
) -> Values:
    """Returns the keypoints in the new picture. In a mirror, a left eye is a right eye."""
    points = values[f"{key}/keypoints"]
    points = ops.where(flipped, ops.gather(points, order, 1), points)
    y, x = (axis.within(ops, points[..., at]) for at, axis in enumerate(axes))
    seen = ops.cast((points[..., 2] > 0) & (y >= 0) & (y <= 1) & (x >= 0) & (x <= 1), "float32")
    y, x = axes[0].placed(ops, y), axes[1].placed(ops, x)
    y, x, visibility = y * seen, ops.where(flipped, 1 - x, x) * seen, points[..., 2] * seen
    count = ops.reshape(seen @ ops.cast([[1]] * len(order), "float32"), [-1])
    return {
        f"{key}/keypoints": ops.stack([y, x, visibility], 2),
        f"{key}/keypoint/y": y,
        f"{key}/keypoint/x": x,
        f"{key}/keypoint/visibility": ops.cast(visibility, "int64"),
        f"{key}/keypoint/num": ops.cast(count, "int64"),
    }
