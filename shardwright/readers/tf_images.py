"""The readers' options as graph ops."""

import types
from fractions import Fraction
from typing import Any

import tensorflow as tf

from shardwright.features.base import Values
from shardwright.features.pair import PairFeature
from shardwright.readers.augmentation import CAPTION_BITS, Augmentation, Axis


def _keep(a: Any, kept: Any) -> Any:
    return tf.gather(a, tf.where(kept[: tf.shape(a)[0]])[:, 0])


_OPS: Any = types.SimpleNamespace(
    minimum=tf.minimum, maximum=tf.maximum, round=tf.round,
    floor=tf.floor, where=tf.where, stack=tf.stack, reshape=tf.reshape, cast=tf.cast,
    gather=lambda a, at, axis: tf.gather(a, at, axis=axis), keep=_keep,
)  # fmt: skip


# Nothing here branches on a tensor, and AutoGraph prints a traceback for it in TensorFlow 2.18.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def changed(changes: Augmentation, values: Values, chance: Any) -> Any:
    """`chance` is a random integer, where the changes need one."""
    if changes.reshapes:
        values = _reshaped(
            changes, dict(values), tf.constant(0, tf.int64) if chance is None else chance
        )
    for key, (mean, deviation) in changes.scalings.items():
        values[key] = (tf.cast(values[key], tf.float32) - list(mean)) / list(deviation)
    for key in changes.index_labels if changes.options.multi_hot else ():
        values[key] = tf.reduce_sum(tf.one_hot(tf.reshape(values[key], [-1]), changes.classes), 0)
    if key := changes.drawn_caption:
        count = tf.maximum(tf.size(values[key], tf.int64), 1)
        values[key] = tf.concat([values[key], [b""]], 0)[chance // 2**CAPTION_BITS % count]
    return changes.paired(values)


def _reshaped(changes: Augmentation, values: Values, chance: Any) -> Values:
    sides = tf.cast(tf.shape(values[changes.picture])[:2], tf.float64)
    place = tf.cast(chance // 2 % 2**20, tf.float64) / 2**20
    flipped = tf.logical_and(changes.options.flip, tf.equal(chance % 2, 1))
    axes = changes.axes(_OPS, sides[0], sides[1], place)
    for key in (changes.picture, *changes.masks):
        values[key] = _moved(changes, values[key], axes, flipped, changes.masks.get(key))
    for key in changes.pictures[1:]:
        if key == changes.target:
            padding = 0 if key in changes.measurements else None
            factor = changes.features.having(PairFeature)[key].factor
            values[key] = _moved(
                changes, values[key], changes.axes_of_target(axes), flipped, padding, factor
            )
            continue
        own = tf.cast(tf.shape(values[key])[:2], tf.float64)
        beside = changes.axes_beside(_OPS, axes, own[0], own[1], place)
        values[key] = _moved(changes, values[key], beside, flipped, None)
    for key in changes.mask_stacks:
        # One more mask, since an empty stack cannot be resized.
        stack = tf.pad(tf.transpose(values[key], [1, 2, 0]), [[0, 0], [0, 0], [0, 1]])
        values[key] = tf.transpose(_moved(changes, stack, axes, flipped, 0)[..., :-1], [2, 0, 1])
    return values | changes.moved_objects(_OPS, values, axes, flipped)


def _moved(
    changes: Augmentation,
    plane: Any,
    axes: tuple[Axis, Axis],
    flipped: Any,
    padding: int | None,
    factor: Fraction = Fraction(1),
) -> Any:
    """A mask has a `padding`, and a picture has none. A pair's target has a `factor`."""
    if plane.shape.rank == 2:
        return _moved(changes, plane[..., None], axes, flipped, padding)[..., 0]
    down, across = (Axis(*(tf.cast(part, tf.int32) for part in axis)) for axis in axes)
    resize, before = changes.resize, plane.shape
    if changes.options.random_crop or (resize and resize.mode == "crop"):
        plane = plane[
            down.start : down.start + down.window, across.start : across.start + across.window
        ]
    if resize and padding is None:
        plane = tf.image.resize(plane, [down.scaled, across.scaled], antialias=True)
    elif resize:
        wide = tf.cast(plane, tf.float32 if plane.dtype.is_floating else tf.int32)
        plane = tf.cast(tf.image.resize(wide, [down.scaled, across.scaled], "nearest"), plane.dtype)
    if resize and resize.mode == "pad":
        margins = [[one.offset, one.canvas - one.scaled - one.offset] for one in (down, across)]
        margins.append([0, 0])
        plane = tf.pad(plane, margins, constant_values=tf.cast(padding or 0, plane.dtype))
    if changes.options.flip:
        plane = tf.cond(flipped, lambda: tf.reverse(plane, [1]), lambda: plane)
    size = tuple(int(side * factor) for side in resize.fixed_size or ()) if resize else None
    if not resize and changes.options.random_crop and before[:2].is_fully_defined():
        size = (min(before[:2]),) * 2
    return tf.ensure_shape(plane, [size[1], size[0], before[-1]]) if size else plane
