"""The pages of a TIFF or HEIC file, and the frames of a DICOM file or an animation."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardwright.errors import Reject
from shardwright.imaging import decode, deep, dicom_files
from shardwright.imaging.decoders import dicom, pillow
from shardwright.imaging.geometry import Size
from shardwright.imaging.picture import Picture
from shardwright.imaging.windows import Window
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

_QUICKEST_MS, _USUAL_MS = 10, 100  # Browsers show a frame for 100 ms if it asks for 10 or less.


class Pages(NamedTuple):
    total: int
    size: Size
    """The size of the first page."""
    times: Callable[[], Array | None]
    """Returns the seconds at which each is shown, if the file states them."""
    open: Callable[[int], Picture]
    """Opens a page. Its pixels must be taken before another is opened."""


@contextlib.contextmanager
def of(data: bytes, max_pixels: int, window: Window | None) -> Iterator[Pages | None]:
    """Gives None for a file of one picture.

    The readers refer to themselves, so unless they are closed they hold the file's bytes for long.
    """
    if decode.format_of(data) == "jpeg" or data.startswith((b"\x93NUMPY", b"PK")):
        yield None
        return
    with contextlib.ExitStack() as files:
        with decode.decoding():
            if dicom_files.is_dicom(data):
                pages = _of_dicom(data, max_pixels, window)
            elif data.startswith(decode.TIFF_MAGIC):
                pages = _of_tiff(data, max_pixels, window, files)
            else:
                pages = _of_animation(data, max_pixels, window, files)
        if pages.total > limits.FRAMES:
            detail = f"The file has over {limits.FRAMES:,} frames. Split it into several files."
            raise Reject("too_many_frames", detail)

        def open_page(number: int) -> Picture:
            with decode.decoding():
                return dataclasses.replace(pages.open(number), pages=1)

        yield pages._replace(open=open_page) if pages.total > 1 else None


def _of_dicom(data: bytes, max_pixels: int, window: Window | None) -> Pages:
    header = dicom_files.read_image(data)
    total = dicom_files.frames(header)

    def times() -> Array | None:
        with decode.decoding():
            steps = np.ravel(header.get("FrameTimeVector") or ()).astype(float)
            if len(steps) == total:
                return np.asarray((np.cumsum(steps) - steps[0]) / 1000)
            step = float(header.get("FrameTime") or 0) or 1000 / float(
                header.get("CineRate") or np.inf
            )
        return np.arange(total) * step / 1000 if step > 0 else None

    open_frame = functools.partial(dicom.picture_of, header, max_pixels, window)
    return Pages(total, (int(header.Columns), int(header.Rows)), times, open_frame)


def _of_tiff(
    data: bytes, max_pixels: int, window: Window | None, files: contextlib.ExitStack
) -> Pages:
    import tifffile

    tiff = tifffile.TiffFile(files.enter_context(io.BytesIO(data)))
    pages: list[Any] = decode.full_pages(tiff)
    _require_all_pages(tiff, data)
    image = functools.cache(
        lambda: files.enter_context(contextlib.closing(decode.open_image(data, max_pixels)))
    )

    def open_page(number: int) -> Picture:
        if window and (found := deep.of_tiff_page(window, pages[number], max_pixels)):
            return found
        return _seek(image(), pages[number].index, data, max_pixels, window)

    return Pages(len(pages), (pages[0].imagewidth, pages[0].imagelength), lambda: None, open_page)


def _require_all_pages(tiff: Any, data: bytes) -> None:
    """tifffile only logs it when the chain of pages breaks off."""
    found, link = len(tiff.pages), tiff.pages.next_page_offset
    if link is None or data[link : link + tiff.tiff.offsetsize] != bytes(tiff.tiff.offsetsize):
        detail = f"The file is cut short or damaged after page {found - 1:,}. Replace it."
        raise Reject("undecodable", detail)
    if (stated := (tiff.imagej_metadata or {}).get("images", 1)) > found == 1:
        raise Reject(
            "several_frames",
            f"The file holds {stated:,} images in one page, as ImageJ saves a very large stack. "
            "--frames first stores the first.",
        )


def _of_animation(
    data: bytes, max_pixels: int, window: Window | None, files: contextlib.ExitStack
) -> Pages:
    image = files.enter_context(contextlib.closing(decode.open_image(data, max_pixels)))
    # A PNG may start with a still picture for programs that play no animation.
    first = int(bool(image.info.get("default_image")))
    total = int(getattr(image, "n_frames", 1)) - first

    def times() -> Array | None:
        if image.format == "HEIF":
            return None
        own, lengths = files.enter_context(contextlib.closing(decode.open_header(data))), [0.0]
        try:
            with decode.decoding():
                for number in range(total - 1):
                    own.seek(first + number)
                    own.load()  # WebP tells a frame's duration only then.
                    stated = own.info.get("duration") or 0
                    lengths.append(stated if stated > _QUICKEST_MS else _USUAL_MS)
        except Reject:  # Opening the damaged frames will say so.
            lengths += [_USUAL_MS] * (total - len(lengths))
        return np.asarray(np.cumsum(lengths) / 1000)

    return Pages(
        total, image.size, times, lambda at: _seek(image, first + at, data, max_pixels, window)
    )


def _seek(
    image: Image.Image, number: int, data: bytes, max_pixels: int, window: Window | None
) -> Picture:
    image.seek(number)
    decode.admit(image.size, max_pixels, 8)
    return pillow.picture_of(image, data, {"not_windowed"} if window else set())
