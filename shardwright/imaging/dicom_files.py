"""Reads DICOM files through pydicom, which is imported only when one is met."""

import functools
import importlib.util
import io
import zlib
from typing import IO, Any

import numpy as np

from shardwright.errors import Reject
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

HEAD_BYTES = 132
NEEDS_EXTRA = "This is a DICOM file. Install its reader: pip install pydicom"
# Old files lack the preamble. They start with one of the first tags, in either byte order.
_FIRST_TAGS = tuple(
    group.to_bytes(2, order) + element.to_bytes(2, order)
    for group, element in ((2, 0), (2, 1), (8, 0), (8, 1), (8, 5), (8, 8), (8, 0x12), (8, 0x16))
    for order in ("little", "big")
)
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom(head: bytes) -> bool:
    if head[128:132] == b"DICM":
        return True
    return head.startswith(_FIRST_TAGS) and (
        head[4:6] in (b"UL", b"CS", b"UI", b"DA", b"OB") or head[5:8] == bytes(3)
    )


@functools.cache
def is_installed() -> bool:
    return importlib.util.find_spec("pydicom") is not None


def read(file: IO[bytes], **options: Any) -> Any:
    if not is_installed():
        raise Reject("needs_extra", NEEDS_EXTRA)
    import pydicom

    _limit_inflation(file)
    return pydicom.dcmread(file, force=True, **options)


def _limit_inflation(file: Any) -> None:
    """Measures a deflated file before pydicom holds all of it."""
    from pydicom import filereader, uid

    start = file.tell()
    filereader.read_preamble(file, True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (block := file.read(1 << 14)):
            if (size := size + len(inflater.decompress(block))) > limits.DEFLATED_DICOM_MB << 20:
                raise Reject(
                    "too_large",
                    f"This deflated DICOM file holds over {limits.DEFLATED_DICOM_MB} MB. "
                    "Store it in another transfer syntax, or leave it out.",
                )
    file.seek(start)


def read_image(data: bytes) -> Any:
    header = read(io.BytesIO(data))
    if not any(tag in header for tag in _PIXEL_TAGS):
        if "Rows" in header or not header:
            raise ValueError("it ends before its pixels")
        raise Reject("not_a_picture", "This DICOM file holds no image. Leave it out.")
    if not (header.get("Rows") and header.get("Columns")):
        raise ValueError("it states no rows or no columns")
    return header


def stored_values(header: Any, frame: int | None) -> Array:
    """Decodes one frame, or all if `frame` is None. Colour comes as RGB."""
    from pydicom import uid
    from pydicom.pixels import as_pixel_options

    from shardwright.imaging import dicom_codecs

    if "TransferSyntaxUID" not in header.file_meta:
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    decoder = dicom_codecs.decoder_of(header.file_meta.TransferSyntaxUID)
    values: Array = decoder.as_array(header, index=frame, **as_pixel_options(header))[0]
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def settings(header: Any, sequence: str, frame: int) -> Any:
    """Enhanced files keep the rescale and the window for each frame, or once for all."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = (*own, *(header.get("SharedFunctionalGroupsSequence") or ()))
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), header)


def is_padding(header: Any, values: Array) -> Array:
    """Marks the stored values that only fill the frame, such as the corners of a CT slice."""
    value = header.get("PixelPaddingValue")
    if not isinstance(value, int):
        return np.zeros(values.shape, bool)
    limit = header.get("PixelPaddingRangeLimit")
    ends = [value, limit if isinstance(limit, int) else value]
    low, high = sorted(signed(end) if header.get("PixelRepresentation") else end for end in ends)
    return (values >= low) & (values <= high)


def signed(word: int) -> int:
    """Implicit VR does not say whether a value of 16 bits is signed, so pydicom may miss it."""
    return word - (1 << 16) if word >= 1 << 15 else word


def rescaled(header: Any, values: Array, frame: int = 0) -> Array:
    """Returns stored values in the modality's units, such as Hounsfield's."""
    own = settings(header, "PixelValueTransformationSequence", frame)
    if own.get("ModalityLUTSequence"):
        from pydicom.pixels import apply_modality_lut

        return apply_modality_lut(values.astype("int64"), own)
    slope, intercept = float(own.get("RescaleSlope") or 1), float(own.get("RescaleIntercept") or 0)
    return values if (slope, intercept) == (1, 0) else values * slope + intercept
