"""A plug-in for pydicom on imagecodecs, so that no other that is installed changes the pixels."""

import functools
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder

from shardwright.errors import Reject

_SYNTAXES = (
    *uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes,
    uid.RLELossless,
)  # fmt: skip
DECODER_DEPENDENCIES = dict.fromkeys(_SYNTAXES, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


@functools.cache
def decoder_of(syntax: uid.UID) -> Decoder:
    if syntax in uid.UncompressedTransferSyntaxes:
        return get_decoder(syntax)
    if not is_available(syntax):
        detail = f"Its compression, {syntax.name}, is not read. Save it uncompressed."
        raise Reject("not_a_picture", detail)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder


def decode_frame(data: bytes, runner: Any) -> bytes:
    syntax, dtype = runner.transfer_syntax, runner.pixel_dtype
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(syntax == uid.RLELossless))
    if syntax == uid.RLELossless:
        return bytes(imagecodecs.dicomrle_decode(data, dtype))
    values: Any
    if syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(data)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
    else:
        if b"\xff\xd9" not in data[-16:]:  # The codec would fill in what is missing.
            raise ValueError("its JPEG data is cut short")
        # The header says what the components are, so the codec must leave them as they are.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    if values.shape[:2] != (runner.rows, runner.columns):
        if values.shape != (runner.samples_per_pixel, runner.rows, runner.columns):
            raise ValueError("its pixels are not of the size that it states")
        values = np.moveaxis(values, 0, -1)
    return bytes(values.astype(dtype, copy=False).tobytes())
