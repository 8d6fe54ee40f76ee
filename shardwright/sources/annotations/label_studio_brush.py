"""Label Studio's brush masks: runs of RGBA values, packed bit by bit."""

import numpy as np

from shardwright.manifest.rows import Outline
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

_OPAQUE = 128


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def read(self, count: int) -> int:
        start, self._at = self._at >> 3, self._at + count
        end = (self._at + 7) >> 3
        if end > len(self._data):
            raise ValueError("its brush mask is cut short")
        return int.from_bytes(self._data[start:end], "big") >> (-self._at % 8) & ((1 << count) - 1)


def decode(packed: list[int], width: int, height: int) -> Array:
    """Returns True where the brush has painted, which is where the alpha band is half opaque."""
    bits = _Bits(bytes(packed))
    total, value_bits = bits.read(32), bits.read(5) + 1
    length_bits = [bits.read(4) + 1 for _ in range(4)]
    if total != 4 * width * height or width * height > limits.PIXELS:
        raise ValueError(f"its brush mask does not have {width}x{height} pixels")
    values, ends, at = [], [], 0
    while at < total:
        is_run = bits.read(1)
        length = 1 + bits.read(length_bits[bits.read(2)])
        for step in [length] if is_run else [1] * length:
            values.append(bits.read(value_bits) >= _OPAQUE)
            ends.append(at := min(at + step, total))
    # Every fourth value is an alpha, so a run that ends at `end` has covered `end // 4` pixels.
    return np.repeat(values, np.diff(np.array(ends) // 4, prepend=0)).reshape(height, width)


def outline_of(mask: Array) -> Outline | None:
    """Returns the painted part as runs in its own window, or None if nothing is painted."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    patch = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    changes = np.flatnonzero(np.diff(patch.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=patch.size).tolist()
    window = (int(columns[0]), int(rows[0]), patch.shape[1], patch.shape[0])
    return Outline("cvat", ",".join(map(str, runs)).encode(), window)
