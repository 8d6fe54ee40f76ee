"""The size of an image or array, from as little of its file as will do."""

import zipfile
from typing import IO

from shardwright import storage
from shardwright.errors import Reject
from shardwright.imaging import arrays, decode, dicom_files
from shardwright.imaging.geometry import Size
from shardwright.runtime import limits
from shardwright.storage.base import disk_errors, open_in_parts

_HEAD_BYTES = 1 << 18


def size_of(path: str) -> Size | None:
    """Returns the size as it is stored, before any turn, or None if the file does not tell."""
    with disk_errors(path), open_in_parts(storage.at(path), path) as file:
        try:
            with decode.decoding():
                return _size_in(file)
        except Reject:
            return None


def _size_in(file: IO[bytes]) -> Size:
    head = file.read(dicom_files.HEAD_BYTES)
    file.seek(0)
    if dicom_files.is_dicom(head):
        header = dicom_files.read(file, stop_before_pixels=True)
        return int(header.Columns), int(header.Rows)
    if head.startswith(decode.TIFF_MAGIC):
        import tifffile

        page = tifffile.TiffFile(file, name="header.tif").pages.first
        return page.imagewidth, page.imagelength
    if head.startswith(b"PK"):
        archive = zipfile.ZipFile(file)
        return _size_in(archive.open(max(archive.infolist(), key=lambda member: member.file_size)))
    if head.startswith(b"\x93NUMPY"):
        height, width = arrays.npy_header(file)[0][:2]
        return width, height
    try:
        return decode.open_header(file.read(_HEAD_BYTES)).size
    except Reject:  # Some formats are opened only whole.
        file.seek(0)
        return decode.open_header(file.read(limits.FILE_MB << 20)).size
