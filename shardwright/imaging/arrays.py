"""Reads `.npy`, `.npz`, TIFF, PNG and DICOM files as arrays, with every band and bit."""

import io
import math
import shutil
import zipfile
from typing import IO

import numpy as np

from shardwright.containers.tfrecord.tensor import DTYPE_CODES
from shardwright.errors import Reject, some
from shardwright.imaging import decode, dicom_files
from shardwright.runtime import limits, memory
from shardwright.runtime.dtypes import Array

SUFFIXES = (".npy", ".npz")


def load(
    data: bytes, name: str, member: str | None = None, limit: int = limits.FILE_MB << 20
) -> Array:
    """The format comes from the bytes. A TIFF's bands come last."""
    if not data:
        raise Reject("empty_file", f"{name} has no bytes. Copy or download it again.")
    with decode.decoding():
        if data.startswith(b"\x93NUMPY"):
            values = _npy(data, name)
        elif data.startswith(b"PK"):
            values = _npy(_member(data, name, member, limit), name)
        elif dicom_files.is_dicom(data):
            values = _dicom(data, name, limit)
        elif data.startswith(decode.TIFF_MAGIC):
            values = _tiff(data, name, limit)
        elif decode.format_of(data) == "png":
            values = _png(data, name, limit)
        else:
            raise Reject("not_an_array", f"{name} is not a .npy, .npz, TIFF, PNG or DICOM file.")
    _require_numbers(values.dtype, name)
    return values


def _require_numbers(dtype: np.dtype[np.generic], name: str) -> None:
    if dtype.name not in DTYPE_CODES:
        raise Reject("wrong_type", f"{name} holds {dtype.name}, not real numbers.")


def _require_room(size: int, name: str, limit: int) -> None:
    if size > limit:
        detail = (
            f"{name} would inflate to {size:,} bytes. Cut it into tiles, or raise --max-file-mb."
        )
        raise Reject("too_large", detail)
    memory.reserve(size)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    header = np.lib.format
    old = header.read_magic(file) == (1, 0)
    return (header.read_array_header_1_0 if old else header.read_array_header_2_0)(file)


def _npy(data: bytes, name: str) -> Array:
    """A view of the bytes, so that slicing one frame of many copies just that frame."""
    shape, fortran, dtype = npy_header(file := io.BytesIO(data))
    _require_numbers(dtype, name)
    flat = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    return flat.reshape(shape, order="F" if fortran else "C")


def _member(data: bytes, name: str, member: str | None, limit: int) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        held = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        entry = (
            next(iter(held.values()))
            if member is None and len(held) == 1
            else held.get(member or "")
        )
        if entry is None:
            raise Reject("wrong_member", f"{name} holds {some(held)}. Choose one with `member`.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Reject(
                "not_an_array",
                f"{name} uses a compression method that NumPy does not write. Save it again.",
            )
        _require_room(entry.file_size, name, limit)
        # In blocks, because a whole read inflates first and looks at the stated size afterwards.
        with archive.open(entry) as packed, io.BytesIO() as plain:
            shutil.copyfileobj(packed, plain)
            return plain.getvalue()


def _tiff(data: bytes, name: str, limit: int) -> Array:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        series = tiff.series[0]
        if len(decode.full_pages(tiff)) > len(series.pages):
            raise Reject("several_frames", f"{name} holds pages of several sizes or types.")
        _require_room(series.nbytes, name, limit)
        values = series.asarray(maxworkers=1)
    if values.ndim == 3 and series.axes.endswith("YX") and series.kind != "shaped":
        return np.moveaxis(values, 0, -1)
    planar = values.ndim > 2 and series.axes.endswith("SYX")
    return np.moveaxis(values, -3, -1) if planar else values


def _png(data: bytes, name: str, limit: int) -> Array:
    image = decode.open_image(data, limits.PIXELS)
    if len(image.getbands()) == 1:
        return np.asarray(image)
    _require_room(8 * image.width * image.height, name, limit)
    import imagecodecs  # Pillow would cut 16-bit colour to 8 bits.

    return np.asarray(imagecodecs.png_decode(data))


def _dicom(data: bytes, name: str, limit: int) -> Array:
    """Returns a DICOM file's values in the modality's units.

    Grey is float32, since the files of one set differ in type.
    """
    header = dicom_files.read_image(data)
    count = dicom_files.frames(header)
    _require_room(8 * count * header.Rows * header.Columns * header.SamplesPerPixel, name, limit)
    values = dicom_files.stored_values(header, None)
    if header.SamplesPerPixel > 1:
        return values
    frames = enumerate(values.reshape(-1, header.Rows, header.Columns))
    dtype = np.float64 if header.BitsAllocated > 16 and values.dtype != np.float32 else np.float32
    planes = [dicom_files.rescaled(header, plane, at).astype(dtype) for at, plane in frames]
    return planes[0] if len(planes) == 1 else np.stack(planes, axis=-1)
