"""Tells a picture of one colour, and decodes hardly any other to find that out."""

from shardwright.runtime.dtypes import Array

ROUNDING = 2
"""How far a lossy codec may move the values of a flat picture."""
_SAMPLED_BYTES, _LONGEST_PERIOD = 96, 32
_SAMPLED_SCAN_BYTES = 256
_SMALL_FILE = 1024
_START_OF_SCAN = b"\xff\xda"


def may_be(data: bytes, *, is_file: bool) -> bool:
    """Looks at the bytes before the end, which for a flat picture repeat in every encoding."""
    if is_file and data.startswith(b"\xff\xd8"):
        scan = data[-_SAMPLED_SCAN_BYTES:].rpartition(_START_OF_SCAN)[2]
        if len(set(scan[-2 * _LONGEST_PERIOD :])) > _LONGEST_PERIOD:
            return False
        # A photo may end in a flat part, such as the night. Then its middle tells.
        middle = (
            data[len(data) // 2 :][:_SAMPLED_SCAN_BYTES] if len(data) > 4 * _SMALL_FILE else b""
        )
        return len({*scan, *middle}) <= _LONGEST_PERIOD or _START_OF_SCAN in middle
    if is_file:
        return len(data) < _SMALL_FILE or len(set(data[-256:-64])) <= _LONGEST_PERIOD * 2
    return len(set(data[-_SAMPLED_BYTES:])) <= _LONGEST_PERIOD


def is_flat(values: Array, tolerance: int) -> bool:
    """Bands come last, and each may have its own value."""
    has_bands = values.ndim > 2
    pixels = values.reshape(-1, values.shape[-1] if has_bands else 1)
    if not pixels.size:
        return True
    return all(float(band.max()) - float(band.min()) <= tolerance for band in pixels.T)
