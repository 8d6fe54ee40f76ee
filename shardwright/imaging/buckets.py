"""Aspect buckets: a few shapes of about one area, so that a batch needs little cropping."""

import functools
import math

Size = tuple[int, int]
_COARSEST_STEP, _STEPS_IN_A_SIDE, _MOST_OBLONG = 64, 8, 4
_WEIGHT_OF_CROPPING = 3  # Against shrinking, which loses pixels and no part of the picture.


def step_for(side: int) -> int:
    """Returns the number that divides the sides of `buckets:side`. It is 64 from 512 up."""
    return min(_COARSEST_STEP, _power_of_two_in(side // _STEPS_IN_A_SIDE))


def nearest(size: Size, side: int, *, upscale: bool) -> Size:
    """Returns the bucket of an image. Without `upscale`, it is nowhere larger than the image."""
    best = min(_full_shapes(side), key=lambda shape: _mismatch(shape, size))
    if upscale or (best[0] <= size[0] and best[1] <= size[1]):
        return best
    # The image is too small for its bucket. It gets the shape that keeps most of it.
    step = min(step_for(side), _power_of_two_in(min(size) // 2))
    longest = min(max(size), _MOST_OBLONG * min(size))
    widths, heights = (range(step, min(own, longest) + 1, step) for own in size)
    fitting = ((w, h) for w in widths for h in heights if w * h <= side**2)
    return max(
        fitting,
        key=lambda shape: (
            math.log(shape[0] * shape[1]) - _WEIGHT_OF_CROPPING * _mismatch(shape, size)
        ),
    )


def is_one(size: Size, side: int, *, upscale: bool) -> bool:
    if upscale:
        return size in _full_shapes(side)
    step = min(step_for(side), _power_of_two_in(min(size) // 2))
    return size[0] * size[1] <= side**2 and size[0] % step == size[1] % step == 0


@functools.cache
def _full_shapes(side: int) -> list[Size]:
    """Returns the shapes that cannot grow by a step within the area, up to about 4 to 1."""
    step, area = step_for(side), side**2
    shorter = range(max(step, side // 2 // step * step), side + 1, step)
    wide = [(area // height // step * step, height) for height in shorter]
    return sorted({*wide, *((height, width) for width, height in wide), (shorter[-1],) * 2})


def _mismatch(shape: Size, size: Size) -> float:
    return round(abs(math.log(shape[0] * size[1] / (shape[1] * size[0]))), 9)


def _power_of_two_in(number: int) -> int:
    return 1 << max(0, number.bit_length() - 1)
