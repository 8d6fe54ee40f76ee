"""A DICOM file's frames, as a viewer shows it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardwright.imaging import decode, dicom_files, windows
from shardwright.imaging.picture import Picture
from shardwright.imaging.windows import Window
from shardwright.runtime.dtypes import Array

SUFFIXES: tuple[str, ...] = (".dcm", ".dicom")

Shares = Callable[[Array], Array]


def open_picture(data: bytes, max_pixels: int, window: Window | None = None) -> Picture | None:
    if not dicom_files.is_dicom(data):
        return None
    with decode.decoding():
        return picture_of(dicom_files.read_image(data), max_pixels, window, 0)


def picture_of(header: Any, max_pixels: int, window: Window | None, frame: int) -> Picture:
    with decode.decoding():
        size = (int(header.Columns), int(header.Rows))
        decode.admit(size, max_pixels, 12 * int(header.get("SamplesPerPixel") or 1))
        warning_codes = {"burned_in"} if header.get("BurnedInAnnotation") == "YES" else set()
        tallness, pages = _pixel_aspect(header), dicom_files.frames(header)

    def stored() -> Array:
        values = dicom_files.stored_values(header, frame)
        is_palette = header.PhotometricInterpretation == "PALETTE COLOR"
        if values.ndim == 2 and not is_palette:
            return _grey(header, frame, values, window, warning_codes)[..., None]
        is_shallow = is_palette or header.BitsStored <= 8
        if window and is_shallow:
            warning_codes.add("not_windowed")
        if is_palette:
            return _from_palette(header, values)
        whole = Window(0, 2**header.BitsStored - 1, False)
        chosen = whole if is_shallow else window or whole
        return windows.to_8_bits(values, chosen.fitted(values).shares)

    def pixels(_shrink: int) -> Array:
        with decode.decoding():
            return stored()

    return Picture(size, 1, pixels, warning_codes=warning_codes, pixel_aspect=tallness, pages=pages)


def _pixel_aspect(header: Any) -> float:
    ratio = np.ravel(header.get("PixelAspectRatio") or ()).tolist()
    if len(ratio) != 2 or not all(part and float(part) > 0 for part in ratio):
        return 1.0
    return float(ratio[0]) / float(ratio[1])


def _from_palette(header: Any, values: Array) -> Array:
    from pydicom.pixels import apply_color_lut

    colours = apply_color_lut(values, header)[..., :3]
    # Some files put 8-bit colours into the low half of 16-bit entries.
    is_deep = (
        colours.itemsize > 1 and apply_color_lut(np.arange(256, dtype="u1"), header).max() > 255
    )
    return np.asarray(colours >> 8 if is_deep or colours.max() > 255 else colours, np.uint8)


def _grey(
    header: Any, frame: int, values: Array, window: Window | None, warning_codes: set[str]
) -> Array:
    rescaled = functools.partial(dicom_files.rescaled, header, frame=frame)
    padding = dicom_files.is_padding(header, values)
    shares = None if window else _own_window(header, frame)
    if not (shares or window) and values.itemsize == 1:
        ends = np.array([0, 2**header.BitsStored - 1]) - (128 if values.dtype.kind == "i" else 0)
        shares = windows.MINMAX.fitted(rescaled(ends)).shares
    elif not shares:
        warning_codes |= set() if window else {"no_window"}
        window = window or windows.MINMAX
        if window.is_relative:
            body = values[~padding] if padding.any() and not padding.all() else values
            window = window.fitted(rescaled(body))
        shares = window.shares
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    is_inverted |= header.get("PresentationLUTShape") == "INVERSE"

    def seen(held: Array) -> Array:
        return 1 - shares(rescaled(held)) if is_inverted else shares(rescaled(held))

    return windows.to_8_bits(values, seen)


def _may_be_negative(header: Any) -> bool:
    """True if the rescale can give values below 0. A table's first input is then signed."""
    own = dicom_files.settings(header, "PixelValueTransformationSequence", 0)
    if own.get("ModalityLUTSequence"):
        return False
    count = 2 ** int(header.BitsStored)
    least = -count // 2 if header.get("PixelRepresentation") else 0
    return bool(dicom_files.rescaled(header, np.array([least, least + count - 1])).min() < 0)


def _own_window(header: Any, frame: int) -> Shares | None:
    """The first that the file gives. A table goes before a centre and a width."""
    own = dicom_files.settings(header, "FrameVOILUTSequence", frame)
    if tables := own.get("VOILUTSequence"):
        count, first, bits = tables[0].LUTDescriptor
        if _may_be_negative(header):
            first = dicom_files.signed(first)
        table = tables[0].LUTData
        if isinstance(table, bytes):
            order = "<" if header.original_encoding[1] else ">"
            table = np.frombuffer(table, f"{order}u{len(table) // (count or 1 << 16)}")
        levels = np.ravel(table) / (2**bits - 1)
        return lambda v: levels[(v - first).clip(0, len(levels) - 1).astype(int)]
    stated = [np.ravel(own.get(name, "")).tolist() for name in ("WindowCenter", "WindowWidth")]
    if not all(held and held[0] not in ("", None) for held in stated):
        return None
    (centre, width), function = (float(held[0]) for held in stated), own.get("VOILUTFunction")
    if width <= 0:
        return None
    if function == "SIGMOID":
        return lambda v: 1 / (1 + np.exp(-4 * (v - centre) / width))
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, max(width - 1, 1e-9)
    return lambda v: (v - centre) / width + 0.5
