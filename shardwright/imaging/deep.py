"""Pictures of 16-bit and float values, seen through a window."""

import io
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import Reject
from shardwright.imaging import arrays, bands, decode, dicom_files, windows
from shardwright.imaging.decoders import dicom, open_picture
from shardwright.imaging.picture import Picture
from shardwright.imaging.windows import Window
from shardwright.runtime.dtypes import Array

_NO_DATA_TAG, _ORIENTATION_TAG = 42113, 274
_MIN_IS_WHITE, _PALETTE, _ASSOCIATED = 0, 3, 1


class Meaning(NamedTuple):
    """The meaning that a file gives to its pixels' values."""

    has_alpha: bool = False
    is_inverted: bool = False
    nodata: float | None = None
    is_premultiplied: bool = False
    is_png: bool = False
    ignores_alpha: bool = False

    @classmethod
    def of_tiff(cls, page: Any) -> "Meaning":
        return cls(
            any(page.extrasamples[-1:]),
            page.photometric == _MIN_IS_WHITE,
            page.nodata if _NO_DATA_TAG in page.tags else None,
            page.extrasamples[-1:] == (_ASSOCIATED,),
        )

    def checked(self, values: Array, warning_codes: set[str]) -> "Meaning":
        """Returns the meaning that the values bear out. They may be a sample of the image's."""
        is_fourth = self.has_alpha and values.shape[2:] == (4,) and not self.is_premultiplied
        if not is_fourth or bands.is_opacity(bands.histogram(values[..., 3]), is_png=self.is_png):
            return self
        warning_codes.add("fourth_band_unused")
        return self._replace(ignores_alpha=True)

    def colours(self, values: Array) -> Array:
        """Height, width, and one or three bands. Gaps are NaN."""
        values = values[..., None] if values.ndim == 2 else values
        if values.ndim != 3 or values.shape[2] - self.has_alpha not in (1, 3):
            detail = f"The file's shape is {list(values.shape)}. {decode.USE_AN_ARRAY}"
            raise Reject("not_a_picture", detail)
        values = values[..., :-1] if self.has_alpha else values
        return values if self.nodata is None else np.where(values == self.nodata, np.nan, values)

    def pixels(self, values: Array, window: Window) -> Array:
        """Transparency is blended onto white, as in any picture."""
        colours = self.colours(values)
        shares = window.fitted(colours).shares
        pixels = windows.to_8_bits(
            colours, (lambda v: 1 - shares(v)) if self.is_inverted else shares
        )
        if not self.has_alpha or self.ignores_alpha:
            return pixels
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        alpha = np.nan_to_num(values[..., -1:] / np.float32(opaque)).clip(0, 1)
        blended = (pixels if self.is_premultiplied else pixels * alpha) + 255 * (1 - alpha)
        return np.asarray(np.rint(blended).clip(0, 255), np.uint8)


def open_through(window: Window, data: bytes, max_pixels: int, max_bytes: int) -> Picture:
    """An 8-bit picture stays as it is."""
    if found := dicom.open_picture(data, max_pixels, window):
        return found
    with decode.decoding():
        deep = _values(data, max_pixels, max_bytes)
    if deep is None:
        picture = open_picture(data, max_pixels)
        picture.warning_codes.add("not_windowed")
        return picture
    picture = _picture(window, *deep, max_pixels)
    picture.pages = decode.tiff_pages(data) if data.startswith(decode.TIFF_MAGIC) else 1
    return picture


def of_tiff_page(window: Window, page: Any, max_pixels: int) -> Picture | None:
    """Returns None for a page of 8 bits."""
    deep = _of_page(page, max_pixels)
    return _picture(window, *deep, max_pixels) if deep else None


def _picture(
    window: Window, values: Array, meaning: Meaning, orientation: int, max_pixels: int
) -> Picture:
    if not values.size:
        raise Reject("not_a_picture", "The array is empty. Replace it.")
    size = meaning.colours(values).shape[1::-1]
    decode.admit(size, max_pixels, 3 * values.nbytes / (size[0] * size[1]))
    meaning = meaning.checked(values, warning_codes := set[str]())
    return Picture(
        size, orientation, lambda _: meaning.pixels(values, window), warning_codes=warning_codes
    )


def open_as_it_is(data: bytes, max_pixels: int, max_bytes: int) -> tuple[Array, Picture] | None:
    """Returns a file's 16-bit or float values, also as a picture, or None if it has 8 bits."""
    if decode.format_of(data) == "jpeg":
        return None
    pages = decode.tiff_pages(data) if data.startswith(decode.TIFF_MAGIC) else 1
    with decode.decoding():
        if not dicom_files.is_dicom(data):
            deep = _values(data, max_pixels, max_bytes)
        elif (header := dicom_files.read_image(data)).BitsStored > 8:
            decode.admit((int(header.Columns), int(header.Rows)), max_pixels, 12)
            rescaled = dicom_files.rescaled(header, dicom_files.stored_values(header, 0))
            deep, pages = (rescaled.astype(np.float32), Meaning(), 1), dicom_files.frames(header)
        else:
            deep = None
    if not deep:
        return None
    values = deep[1]._replace(nodata=None).colours(deep[0])
    if not values.size:
        raise Reject("not_a_picture", "The array is empty. Replace it.")
    decode.admit(values.shape[1::-1], max_pixels, 12 * values.shape[2])
    values = as_stored(values)
    return values, Picture(values.shape[1::-1], deep[2], lambda _: values, pages=pages)


def as_stored(values: Array) -> Array:
    """Returns the values in one of the three types that a picture is stored in."""
    is_unsigned = values.dtype.kind == "u" and values.itemsize <= 2
    return np.ascontiguousarray(values, f"u{values.itemsize}" if is_unsigned else np.float32)


def _values(data: bytes, max_pixels: int, max_bytes: int) -> tuple[Array, Meaning, int] | None:
    if data.startswith((b"\x93NUMPY", b"PK")):
        return arrays.load(data, "The file", None, max_bytes), Meaning(), 1
    if data.startswith(decode.TIFF_MAGIC):
        return _of_tiff(data, max_pixels)
    image = decode.open_header(data)
    if image.format == "PNG" and data[24] == 16:
        decode.admit(image.size, max_pixels, 0)
        values = arrays.load(data, "The file", None, max_bytes)
        return (
            values,
            Meaning(values.shape[2:] in ((2,), (4,)), is_png=True),
            decode.orientation_of(image),
        )
    if not image.mode.startswith(("I", "F")):
        return None
    return np.asarray(decode.open_image(data, max_pixels)), Meaning(), 1


def _of_tiff(data: bytes, max_pixels: int) -> tuple[Array, Meaning, int] | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return _of_page(tiff.pages.first, max_pixels)


def _of_page(page: Any, max_pixels: int) -> tuple[Array, Meaning, int] | None:
    if page.dtype in (np.uint8, bool) or page.photometric == _PALETTE:
        return None
    size = (page.imagewidth, page.imagelength)
    decode.admit(size, max_pixels, page.nbytes / size[0] / size[1])
    values = page.asarray(maxworkers=1)
    turn = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    return values, Meaning.of_tiff(page), turn if turn in range(1, 9) else 1
