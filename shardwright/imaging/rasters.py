"""Reads a large TIFF a region at a time, so that memory does not grow with its size."""

import functools
import hashlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from shardwright import storage
from shardwright.errors import Reject, SourceChanged, StorageError
from shardwright.imaging import bands, decode
from shardwright.imaging.deep import Meaning
from shardwright.imaging.geometry import Region, Size
from shardwright.imaging.picture import Picture
from shardwright.imaging.windows import MINMAX, Window
from shardwright.runtime import memory
from shardwright.runtime.dtypes import Array
from shardwright.storage.base import disk_errors, open_in_parts

SUFFIXES = (".tif", ".tiff", ".btf", ".svs")
SMALL_PIXELS = 1 << 22
"""The number of pixels that are held at once. A file of no more is read whole."""
_SEGMENT_BYTES = 128 << 20
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_JPEG, _ORIENTATION_TAG = 7, 274
_SAMPLED = 256

_whole_file = threading.Lock()  # Or each of a row's runs would read it.

Place = tuple[int, int]


class Raster:
    """The first page. It keeps the segments of the last region's rows, for the next region."""

    def __init__(self, path: str, etag: str, page: Any) -> None:
        self._path, self.etag, self._page = path, etag, page
        self.size: Size = page.imagewidth, page.imagelength
        self.is_tiled = bool(page.is_tiled)
        self.is_lossy, self.has_palette = page.compression == _JPEG, page.photometric == _PALETTE
        self.segment: Size = _segment_size(page)
        self._held: dict[Place, Array] = {}

    @classmethod
    def open(cls, path: str) -> "Raster | None":
        """None for a file that is better read whole, or whose faults that will tell."""
        if not path.lower().endswith(SUFFIXES) or storage.is_url(path):
            return None
        store = storage.at(path)
        etag = store.etag(path) if store.has_ranges(path) else None
        page = _large_page(path, etag) if etag else None
        return cls(path, etag, page) if etag and page else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._path, self.etag)

    def sha256(self) -> str:
        return sha256_of(self._path, self.etag)

    def read(self, region: Region) -> Array:
        """Height, width and bands."""
        (left, top, right, bottom), (wide, high), page = region, self.segment, self._page
        if not self._held:
            band = self.size[0] * (bottom - top + 2 * high)
            memory.reserve(band * page.samplesperpixel * page.dtype.itemsize)
        rows, columns = (
            range(top // high, -(-bottom // high)),
            range(left // wide, -(-right // wide)),
        )
        self._held = {place: held for place, held in self._held.items() if place[0] in rows}
        wanted = list(itertools.product(rows, columns))
        self._held |= self._segments([place for place in wanted if place not in self._held])
        values = np.empty((bottom - top, right - left, page.samplesperpixel), page.dtype)
        for row, column in wanted:
            y, x = row * high - top, column * wide - left
            part = self._held[row, column][
                max(0, -y) : bottom - top - y, max(0, -x) : right - left - x
            ]
            values[max(0, y) : y + high, max(0, x) : x + wide] = part
        return values

    def picture(self, window: Window | None) -> Picture:
        meaning, warning_codes = Meaning.of_tiff(self._page), set[str]()
        is_deep = self._page.dtype == np.uint16 and not (window or self.has_palette)
        if meaning.has_alpha or is_deep:
            values = _spread_sample(self._path, self.etag)
            meaning = meaning.checked(values, warning_codes)
            colours = meaning._replace(nodata=None).colours(values)
            upper_bits = colours >> (self._page.bitspersample - 8) if is_deep else colours
            if is_deep and colours.any() and bands.is_nearly_black(upper_bits):
                raise bands.low_bits(int(colours.max()))
        if self._page.dtype == np.uint8:
            warning_codes |= {"not_windowed"} if window else set()
            window = None
        elif window and window.is_relative:
            with memory.without_deadline(), _whole_file:
                window = _fitted(self._path, self.etag, window)

        def region_of(region: Region) -> Array:
            values = self.read(region)
            if window:
                return meaning.pixels(values, window)
            if self.has_palette:
                return np.asarray(self._page.colormap.T >> 8, np.uint8)[values[..., 0]]
            if values.dtype == np.uint8 and values.shape[2] in (1, 3) and not meaning.is_inverted:
                return values
            if values.dtype not in (np.uint8, np.uint16):
                raise Reject(
                    "not_a_picture", f"The file holds {values.dtype}. {decode.USE_A_WINDOW}"
                )
            return meaning._replace(nodata=None).pixels(
                values, Window(0, 2**self._page.bitspersample - 1, False)
            )

        return Picture(
            self.size,
            1,
            lambda _: region_of((0, 0, *self.size)),
            warning_codes=warning_codes,
            decode_region=region_of,
        )

    def sample(self, most: int | None) -> Iterator[Array]:
        """The values of so many segments from all over the image, or else of all."""
        (wide, high), (width, height) = self.segment, self.size
        places = list(itertools.product(range(-(-height // high)), range(-(-width // wide))))
        chosen = sorted(np.random.RandomState(0).permutation(len(places))[:most])
        for (row, column), values in self._segments([places[at] for at in chosen]):
            yield values[: height - row * high, : width - column * wide]

    def _segments(self, places: list[Place]) -> Iterator[tuple[Place, Array]]:
        if not places:
            return
        page, (wide, high), (width, height) = self._page, self.segment, self.size
        across, down = -(-width // wide), -(-height // high)
        with disk_errors(self._path), open_in_parts(storage.at(self._path), self._path) as file:
            for row, column in places:
                planes = []
                for plane in range(page.shaped[0]):
                    number = (plane * down + row) * across + column
                    rows = min(high, height - row * high)
                    with decode.decoding():
                        start, length = _span(page, number, plane, row * high, rows)
                    file.seek(start)
                    data = file.read(length)
                    with decode.decoding():
                        planes.append(_decoded(page, data, length, number, rows))
                yield (
                    (row, column),
                    planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2),
                )


def _is_plain(page: Any) -> bool:
    """Uncompressed strips may be of any height, since any rows of them can be read."""
    return bool(page.is_final and not page.is_tiled)


def _segment_size(page: Any) -> Size:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, 16 if _is_plain(page) else min(page.rowsperstrip, page.imagelength)


def _span(page: Any, number: int, plane: int, top: int, rows: int) -> tuple[int, int]:
    if not _is_plain(page):
        return page.dataoffsets[number], page.databytecounts[number]
    line = page.imagewidth * page.shaped[-1] * page.dtype.itemsize
    return page.dataoffsets[0] + (plane * page.imagelength + top) * line, rows * line


def _decoded(page: Any, data: bytes, length: int, number: int, rows: int) -> Array:
    if len(data) < length:
        raise ValueError("it ends inside its pixels")
    if _is_plain(page):
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        return np.frombuffer(data, dtype).reshape(rows, page.imagewidth, -1)
    values, _, shape = page.decode(data or None, number, jpegtables=page.jpegtables)
    return np.full(shape[1:], page.nodata, page.dtype) if values is None else np.asarray(values[0])


@functools.lru_cache(16)
def _large_page(path: str, _etag: str) -> Any:
    import tifffile

    with disk_errors(path), open_in_parts(storage.at(path), path) as file:
        try:
            tiff = tifffile.TiffFile(file, name="raster.tif")
            page = tiff.pages.first
            _ = page.decode, page.colormap, page.is_final  # While the file is open.
            wide, high = _segment_size(page)
            is_whole = len(decode.full_pages(tiff)) == 1
            small = wide * high * page.samplesperpixel * page.bitspersample <= 8 * _SEGMENT_BYTES
        except (StorageError, OSError, MemoryError):
            raise
        except Exception:
            return None
    kinds = [_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE]
    if page.compression == _JPEG:
        kinds.append(_YCBCR)
    usual = page.photometric in kinds and page.tags.valueof(_ORIENTATION_TAG, 1) == 1
    usual &= page.imagedepth == 1 and page.dtype is not None and page.bitspersample >= 8
    return (
        page
        if usual and is_whole and small and page.imagewidth * page.imagelength > SMALL_PIXELS
        else None
    )


@functools.lru_cache(16)
def _spread_sample(path: str, etag: str) -> Array:
    """Returns some pixels from all over an image, as one row, so that all its tiles agree."""
    segments = Raster(path, etag, _large_page(path, etag)).sample(_SAMPLED // 8)
    pixels = (values.reshape(-1, values.shape[2]) for values in segments)
    return np.concatenate([one[:: 1 + len(one) // 2000].copy() for one in pixels])[None]


@functools.lru_cache(64)
def _fitted(path: str, etag: str, window: Window) -> Window:
    """Fits one window to all of an image's tiles. No sample would find the extreme values."""
    page, found = _large_page(path, etag), []
    for values in Raster(path, etag, page).sample(None if window == MINMAX else _SAMPLED):
        held = Meaning.of_tiff(page).colours(values)
        held = held[np.isfinite(held).all(axis=2)]
        if window == MINMAX:
            found.append(np.array([held.min(), held.max()]) if held.size else held.ravel())
        else:
            found.append(held[:: 1 + len(held) * _SAMPLED // SMALL_PIXELS].flatten())
    return window.fitted(np.concatenate(found))


def sha256_of(path: str, etag: str) -> str:
    """Reads a large file through once in this process, however many of its ranges ask."""
    with memory.without_deadline(), _whole_file:
        return _sha256(path, etag)


@functools.lru_cache(64)
def _sha256(path: str, _etag: str) -> str:
    with disk_errors(path), storage.at(path).open(path) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def _reopened(path: str, etag: str) -> Raster:
    raster = Raster.open(path)
    if not raster or raster.etag != etag:
        raise SourceChanged(f"{path} changed while the job ran. Run it again.")
    return raster
