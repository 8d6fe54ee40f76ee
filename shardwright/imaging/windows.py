"""Brings 16-bit and float values to 8 bits."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardwright.runtime.dtypes import Array

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_PAIR = re.compile(rf"(p?)({_NUMBER})(%?)\s*[,:; ]\s*(p?)({_NUMBER})(%?)")


class Window(NamedTuple):
    low: float
    high: float
    is_relative: bool
    """The two are percentiles of each image's own values."""

    def fitted(self, values: Array) -> "Window":
        """Turns percentiles into values. All bands share one range, which keeps their balance."""
        if not self.is_relative:
            return self
        known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if not known.size:
            return Window(0, 1, False)
        if (self.low, self.high) == (0, 100):
            return Window(float(known.min()), float(known.max()), False)
        low, high = np.percentile(known, self[:2]).tolist()
        return Window(low, high, False)

    def shares(self, values: Array) -> Array:
        return (values - self.low) / (self.high - self.low or np.inf)


MINMAX = Window(0, 100, True)


@functools.cache
def parse(text: str) -> Window:
    if (plain := text.strip().lower()) in ("minmax", "min-max"):
        return MINMAX
    if found := _PAIR.fullmatch(plain):
        marks = {bool(found[1] or found[3]), bool(found[4] or found[6])}
        window = Window(float(found[2]), float(found[5]), True in marks)
        fits = not window.is_relative or (window.low >= 0 and window.high <= 100)
        if len(marks) == 1 and fits and window.low < window.high:
            return window
    raise ValueError(
        f"window {text!r} is not minmax, percentiles such as 2%,98%, or the values that become "
        "black and white, such as -160,240"
    )


def to_8_bits(values: Array, shares: Callable[[Array], Array]) -> Array:
    """`shares` takes floats, and gives 0 for black and 1 for white. NaN becomes black."""

    def levels(held: Array) -> Array:
        with np.errstate(all="ignore"):
            scaled = np.nan_to_num(shares(held.astype(np.float64)), copy=False).clip(0, 1)
        return np.asarray(np.rint(scaled * 255), np.uint8)

    if values.dtype.kind in "iu" and values.itemsize <= 2 and values.size:
        # A table of the values that occur is several times quicker than the pixels in floats.
        low, high = int(values.min()), int(values.max())
        occurring, table = np.arange(low, high + 1), np.zeros(1 << 8 * values.itemsize, np.uint8)
        table[occurring] = levels(occurring)
        places = values.view(values.dtype.str.replace("i", "u"))
        return _by_strips(places, lambda strip: table.take(strip, mode="wrap"))
    return _by_strips(values, levels)


def _by_strips(values: Array, change: Callable[[Array], Array]) -> Array:
    """The eight bytes that each value takes on the way then stay in the cache."""
    result, step = np.empty(values.shape, np.uint8), max(1, (1 << 17) // max(1, values[:1].size))
    for top in range(0, len(values), step):
        result[top : top + step] = change(values[top : top + step])
    return result
