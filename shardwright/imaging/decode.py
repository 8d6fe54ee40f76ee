"""Opens any image file as the picture that a viewer shows, or says why it cannot."""

import contextlib
import functools
import io
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from shardwright.errors import Reject, StorageError
from shardwright.imaging import video_names
from shardwright.runtime import limits, memory
from shardwright.runtime.dtypes import Array

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
# The peak for each pixel, where that is more than the picture and one copy of it.
_DECODING_BYTES = {"WEBP": 18, "AVIF": 16, "HEIF": 14, "JPEG2000": 26, "TIFF": 9}
_STRIP_PIXELS = 1 << 20
USE_AN_ARRAY = "--recipe arrays stores it as an array feature, with every band and bit."
USE_A_WINDOW = f"{USE_AN_ARRAY} Or --window brings them to 8 bits."


def format_of(data: bytes) -> str | None:
    """The format that the first bytes announce."""
    if data.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if data.startswith((b"GIF87a", b"GIF89a")):
        return "gif"
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "webp"
    if data.startswith(b"BM") and int.from_bytes(data[2:6], "little") == len(data):
        return "bmp"
    return "tiff" if data.startswith(TIFF_MAGIC) else None


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Rejects the row for whatever a codec raises: they share no exception type."""
    try:
        yield
    except (Reject, MemoryError, ImportError, StorageError):
        raise
    except Exception as error:
        detail = f"The file is damaged or incomplete ({error}). Replace it."
        raise Reject("undecodable", detail) from error


def open_image(data: bytes, max_pixels: int) -> Image.Image:
    """Reads the header, and waits for the memory that decoding will take."""
    image = open_header(data)
    admit(image.size, max_pixels, _decoding_bytes(image))
    if image.format == "TIFF" and image.width * image.height > _STRIP_PIXELS:
        # Pillow holds a TIFF against its own limit again, unless the pixels have their room.
        tags = getattr(image, "tag_v2", {})
        stored = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength])
        image.im = Image.new(image.mode, stored, None).im
    return image


def open_header(data: bytes) -> Image.Image:
    if not data:
        raise Reject("empty_file", "The file has no bytes. Copy or download it again.")
    try:
        with decoding():
            image = _identified(data)
    except Reject:
        # libwebp allocates two canvases as it opens a file, and reports a failure as damage.
        memory.require_memory(min(9 * _webp_pixels(data), int(limits.DECODING_BYTES)))
        raise
    _forget_xmp(image)
    return image


def _webp_pixels(data: bytes) -> int:
    """Returns how many pixels a WebP's first chunk states, or 0 for any other file."""

    def bits(byte: int, skipped: int, count: int) -> int:
        return (int.from_bytes(data[byte : byte + 8], "little") >> skipped) % (1 << count)

    return {
        b"WEBPVP8 ": bits(26, 0, 14) * bits(28, 0, 14),
        b"WEBPVP8L": (bits(21, 0, 14) + 1) * (bits(21, 14, 14) + 1),
        b"WEBPVP8X": (bits(24, 0, 24) + 1) * (bits(27, 0, 24) + 1),
    }.get(data[8:16], 0)


def _forget_xmp(image: Image.Image) -> None:
    """Pillow would turn a picture by its XMP. Browsers and OpenCV do not, so boxes would miss."""
    for name in ("xmp", "XML:com.adobe.xmp"):
        image.info.pop(name, None)


def _identified(data: bytes) -> Image.Image:
    """Does what `Image.open` does, without its pixel limit, which is one for the whole process."""
    Image.preinit()
    for name in _formats_for(data):
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and (not accepts or accepts(data[:16]) is True):
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(io.BytesIO(data), "")
    raise _unidentified(data)


def admit(size: tuple[int, int], max_pixels: int, pixel_bytes: float) -> None:
    """Refuses an image that is past the limits, and otherwise waits until its memory is free."""
    pixels = size[0] * size[1]
    if pixels > max_pixels:
        raise _too_many_pixels(f"{size[0]:,}x{size[1]:,}", max_pixels)
    if max(size) > limits.SIDE:
        raise Reject(
            "too_many_pixels", f"A side is past {limits.SIDE:,} pixels. Cut it into tiles."
        )
    needed = pixels * pixel_bytes + 8 * size[1] + 16 * size[0]
    if needed > limits.DECODING_BYTES * max(1, max_pixels / limits.PIXELS):
        enough = math.ceil(needed / limits.DECODING_BYTES * limits.PIXELS)
        raise Reject(
            "too_many_pixels",
            f"{size[0]:,}x{size[1]:,} in this format would take {needed / 1e9:.1f} GB of memory. "
            f"Allow that with --max-pixels {enough}.",
        )
    memory.reserve(needed)


def _decoding_bytes(image: Image.Image) -> float:
    if image.format in ("JPEG", "MPO"):  # A progressive one holds two bytes for each sample.
        return 8 + 2 * len(image.getbands()) if "progressive" in image.info else 8
    return _DECODING_BYTES.get(image.format or "", 8)


def _too_many_pixels(what: str, max_pixels: int) -> Reject:
    detail = f"{what} is past the limit of {max_pixels:,} pixels. Raise it with --max-pixels."
    return Reject("too_many_pixels", detail)


def orientation_of(image: Image.Image) -> int:
    """The EXIF turn that decoding leaves undone. Pillow turns TIFF files by itself."""
    if image.format == "TIFF":
        return 1
    if image.format == "PNG":
        with decoding():
            _load(image)  # Its EXIF chunk may follow the pixels.
        _forget_xmp(image)
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show a picture whose EXIF block is broken.
        return 1
    return int(value) if value in range(1, 9) else 1


def pages_in(image: Image.Image, data: bytes) -> int:
    """Counts a file's pictures. An animation's frames and a TIFF's previews do not count."""
    if image.format == "HEIF":
        return int(getattr(image, "n_frames", 1))
    return tiff_pages(data) if getattr(image, "is_animated", 0) and image.format == "TIFF" else 1


def tiff_pages(data: bytes) -> int:
    import tifffile

    with decoding(), tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return len(full_pages(tiff))


def full_pages(tiff: Any) -> list[Any]:
    """Returns those that are no overview or mask. A slide's further pages are all of that kind."""
    if tiff.pages.first.is_tiled and tiff.series[0].shape == tiff.pages.first.shape:
        return [tiff.pages.first]
    pages = [page.aspage() for page in tiff.pages]
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]


def to_rgb(image: Image.Image, *, ignores_alpha: bool = False) -> Array:
    """The first frame as 8-bit RGB or RGBX, with transparency blended onto white."""
    _refuse_measurements(image)
    with decoding():
        shared = _load(image)
        if ignores_alpha:
            return np.asarray(image.convert("RGB"))
        if shared is not None and image.mode == "RGB" and not image.has_transparency_data:
            return shared
        (width, height), convert = image.size, _converter(image)
        if width * height <= _STRIP_PIXELS:
            return np.asarray(convert(image))
        # Pillow's conversions each copy the whole picture, so a large one goes strip by strip.
        pixels = np.empty((height, width, 4), np.uint8) if shared is None else shared
        step = max(1, _STRIP_PIXELS // 4 // width)
        for top in range(0, height, step):
            strip = image.crop((0, top, width, min(height, top + step)))
            pixels[top : top + step] = np.asarray(convert(strip).convert("RGBX"))
        return pixels


def _load(image: Image.Image) -> Array | None:
    """Decodes. A large colour PNG goes straight into an array, which saves a copy of it."""
    large = image.width * image.height > _STRIP_PIXELS and not getattr(image, "is_animated", False)
    if (
        large
        and image.format == "PNG"
        and image.mode in ("RGB", "RGBA", "LA")
        and getattr(image, "tile", None)
    ):
        pixels = image.info["pixels"] = np.zeros((image.height, image.width, 4), np.uint8)
        mapped = Image.core.map_buffer  # type: ignore[attr-defined]
        image.im = mapped(pixels, image.size, "raw", 0, (image.mode, 0, 1))
    image.load()
    shared = image.info.get("pixels")
    return shared if isinstance(shared, np.ndarray) else None


def _converter(whole: Image.Image) -> Callable[[Image.Image], Image.Image]:
    bits = getattr(whole, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
    profile = (
        _cmyk_transform(whole) if whole.mode == "CMYK" and whole.info.get("icc_profile") else None
    )

    def convert(image: Image.Image) -> Image.Image:
        if image.mode.startswith("I"):
            image = _to_8_bits(image, bits)
        elif profile:
            image = profile.apply(image)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")

    return convert


def _to_8_bits(image: Image.Image, bits: int) -> Image.Image:
    deep = np.asarray(image)
    grey = (deep >> (bits - 8)).astype(np.uint8)
    if "transparency" in image.info:
        grey[deep == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _cmyk_transform(image: Image.Image) -> Any:
    from PIL import ImageCms

    try:
        profile, srgb = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(profile, srgb, "CMYK", "RGB")
    except ImageCms.PyCMSError:  # Viewers ignore a profile they cannot use.
        return None


def _refuse_measurements(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    if bands > max(4, len(image.getbands())):
        raise Reject("not_a_picture", f"The file has {bands} bands. {USE_AN_ARRAY}")
    if image.mode == "F":
        raise Reject("not_a_picture", f"The file holds floats. {USE_A_WINDOW}")
    signed = 2 in tags.get(ExifTags.Base.SampleFormat, ())
    if signed or (tags and image.mode == "I"):
        raise Reject("not_a_picture", f"The file holds signed or 32-bit values. {USE_A_WINDOW}")
    if bands > len(image.getbands()):
        raise Reject("not_a_picture", f"The file has {bands} bands. {USE_AN_ARRAY}")


def _formats_for(data: bytes) -> tuple[str, ...]:
    if data[4:8] != b"ftyp" or data[8:12] not in _HEIF_BRANDS or b"avif" in data[:64]:
        return _FORMATS
    if not _register_heif():
        detail = "This is a HEIC file. Install its decoder: pip install pillow-heif"
        raise Reject("needs_extra", detail)
    return ("HEIF",)


@functools.cache
def _register_heif() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _unidentified(data: bytes) -> Reject:
    if video_names.starts_so(data):
        return video_names.needs_frames()
    if data.startswith(b"\x93NUMPY"):
        return Reject("not_a_picture", f"This is a NumPy file. {USE_AN_ARRAY}")
    if data.startswith(TIFF_MAGIC):
        import tifffile

        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            page = tiff.pages.first
            held = f"The file holds {page.samplesperpixel} band(s) of {page.dtype}."
        return Reject(
            "not_a_picture",
            f"{held} {USE_A_WINDOW if page.samplesperpixel in (1, 3) else USE_AN_ARRAY}",
        )
    if known := format_of(data):
        detail = f"Its {known.upper()} header is damaged or of an unsupported kind. Replace it."
        return Reject("undecodable", detail)
    start = data[:200].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return Reject("not_an_image", "This is a Git LFS pointer. Run `git lfs pull`.")
    what = "a web page or XML" if start.startswith(b"<") else "not in a known image format"
    return Reject("not_an_image", f"The file is {what}. Replace it with the image.")
