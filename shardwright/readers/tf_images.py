"""What `.tf()` can do to decoded samples: crop, resize, scale, and pair with the label."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.features.base import Values
from shardwright.features.collection import Features
from shardwright.features.instances import MASK_STACK

_SCALES: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    "0-1": ([0.0], [255.0]),
    "imagenet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
}


@dataclasses.dataclass(frozen=True)
class Changes:
    random_crop: bool
    resize: int | tuple[int, int] | None
    scale: str | tuple[Sequence[float], Sequence[float]] | None
    pairs: bool

    def on(self, features: Features) -> Callable[[Values, Any], Any]:
        """A function of a sample and a random number."""
        if not (self.random_crop or self.resize or self.scale or self.pairs):
            return lambda values, _: values
        picture, masks = next(iter(features.in_role("picture")), None), features.in_role("mask")
        target = next(iter(features.in_role("label") + masks), None)
        if picture is None:
            raise UsageError("These options need an image or an array, and the records have none.")
        if self.pairs and target is None:
            raise UsageError("pairs=True needs a label or a mask, and this split has neither.")
        if self.random_crop and features.in_role("boxes"):
            raise UsageError("random_crop would leave the boxes behind. Use resize.")
        if isinstance(self.scale, str) and self.scale not in _SCALES:
            raise UsageError("scale is '0-1', 'imagenet', or a pair of means and deviations.")
        stacks = [key for key, spec in features.schema.items() if spec.meaning == MASK_STACK]

        def change(values: Values, chance: Any) -> Any:
            values = values | self._reshaped(values, picture, masks, chance)
            values |= {
                key: _resized_stack(values[key], self._size) for key in stacks if self.resize
            }
            values[picture] = self._scaled(values[picture])
            return (values[picture], values[target or ""]) if self.pairs else values

        return change

    @property
    def _size(self) -> Sequence[int]:
        return (self.resize,) * 2 if isinstance(self.resize, int) else self.resize or ()

    def _reshaped(self, values: Values, picture: str, masks: list[str], chance: Any) -> Values:
        planes = {key: values[key] for key in (picture, *masks)}
        if self.random_crop:
            sides = tf.shape(values[picture], tf.int64)[:2]
            side = tf.reduce_min(sides)
            top, left = tf.unstack(chance % (sides - side + 1))  # Only one side has room.
            planes = {
                key: plane[top : top + side, left : left + side] for key, plane in planes.items()
            }
        if self.resize:
            planes = {
                key: _resized(plane, self._size, key in masks) for key, plane in planes.items()
            }
        return planes

    def _scaled(self, pixels: Any) -> Any:
        if self.scale is None:
            return pixels
        mean, deviation = _SCALES[self.scale] if isinstance(self.scale, str) else self.scale
        return (tf.cast(pixels, tf.float32) - list(mean)) / list(deviation)


def _resized_stack(masks: Any, size: Sequence[int]) -> Any:
    resized = tf.cond(
        tf.size(masks) > 0,
        lambda: tf.image.resize(masks[..., None], size, "nearest")[..., 0],
        lambda: tf.zeros([0, *size], masks.dtype),
    )
    return tf.ensure_shape(resized, [None, *size])


def _resized(plane: Any, size: Sequence[int], is_mask: bool) -> Any:
    if plane.shape.rank == 2:
        return _resized(plane[..., None], size, is_mask)[..., 0]
    if is_mask:
        return tf.cast(tf.image.resize(tf.cast(plane, tf.int32), size, "nearest"), plane.dtype)
    return tf.image.resize(plane, size)
