"""Tells from an image's values what its header does not: how bits and a fourth band are used."""

import numpy as np

from shardwright.errors import Reject
from shardwright.runtime.dtypes import Array

_DARK = 16  # All that is left of 12-bit data in the upper 8 bits of 16.
_HOT_PIXELS, _GLINTS = 0.0005, 0.01  # The shares that may be bright in a picture that looks black.
_LEAST_OPAQUE_SHARE = 0.05
_FAINT, _VARIED = 8, 16


def is_nearly_black(upper_bits: Array) -> bool:
    bright = np.count_nonzero(upper_bits >= _DARK) / upper_bits.size
    return bool(bright < _HOT_PIXELS or (bright < _GLINTS and upper_bits.max() < 128))


def low_bits(highest: int) -> Reject:
    """Returns why a 16-bit image with this highest value is not stored by its upper 8 bits."""
    bits = next(bits for bits in (8, 10, 12, 14, 16) if highest < 1 << bits)
    window = f"--window 0,{(1 << bits) - 1}" if bits < 16 else "--window 0.5%,99.5%"
    return Reject(
        "low_bits",
        f"This 16-bit image would be nearly black, with {highest:,} as its highest value. "
        f"{window} brings it to 8 bits, and --window minmax spreads each image's own range.",
    )


def is_opacity(counts: Array, *, is_png: bool) -> bool:
    """Judges a band that is marked as opacity by the histogram of its upper 8 bits.

    Programs mark infrared so, since they mark any fourth band so. Real opacity leaves a good part
    of what is visible opaque. A PNG is trusted further, as it is seldom made of measurements.
    """
    if counts[255] >= _LEAST_OPAQUE_SHARE * counts[1:].sum():
        return True
    return is_png and bool(counts[:_FAINT].any() or np.count_nonzero(counts) <= _VARIED)


def histogram(band: Array) -> Array:
    if band.dtype.kind == "f":
        band = np.rint(np.nan_to_num(band).clip(0, 1) * 255)
    else:
        band = band.clip(0) >> (int(np.iinfo(band.dtype).max).bit_length() - 8)
    return np.bincount(band.astype(np.uint8).ravel(), minlength=256)
