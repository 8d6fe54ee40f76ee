"""Writes videos whose frames spell their own numbers, and reads videos with OpenCV."""

import io
import re
from fractions import Fraction

import av
import cv2
import numpy as np
from PIL import Image
from spelling import picture


def spelling(number, size=(96, 64)):
    squares = Image.open(io.BytesIO(picture(number, 16, "PNG")))
    return np.asarray(squares.resize(size, Image.Resampling.NEAREST))


def number_in(pixels):
    height, width = pixels.shape[:2]
    bits = pixels[height // 8 :: height // 4, width // 8 :: width // 4, 0][:4, :4] > 127
    return int(np.packbits(bits).view(">u2")[0]) - 1


def write(path, frames, codec="libx264", options=None, stamps=None, rate=25, prepare=None, **mux):
    """`frames` is a count or arrays. `stamps` are milliseconds. `prepare` is given the stream."""
    frames = [spelling(n) for n in range(frames)] if isinstance(frames, int) else frames
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=mux) as container:
        usual = {"g": "12", "bf": "2", "sc_threshold": "0", "qmax": "4"}
        if codec == "libx264":
            usual = {"g": "12", "bf": "2", "sc_threshold": "0", "b_strategy": "0", "crf": "18"}
        elif "vpx" in codec:
            usual = {"g": "12", "crf": "4", "b": "1M"}
        stream = container.add_stream(codec, rate, usual | (options or {}))
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if stamps:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for number, pixels in enumerate(frames):
            frame = pixels if isinstance(pixels, av.VideoFrame) else _frame(pixels, stream)
            frame.pts = stamps[number] if stamps else number
            frame.time_base = Fraction(1, 1000 if stamps else rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _frame(pixels, stream):
    codec = stream.codec_context
    return av.video.reformatter.VideoReformatter().reformat(
        av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"),
        format=codec.pix_fmt,
        dst_colorspace="ITU709" if codec.colorspace == 1 else "ITU601",
        dst_color_range="JPEG" if codec.color_range == 2 or "j" in codec.pix_fmt else "MPEG",
    )


def by_opencv(path):
    """Returns each frame as RGB, with its time in seconds."""
    capture, frames = cv2.VideoCapture(str(path)), []
    while (read := capture.read())[0]:
        frames.append((read[1][..., ::-1], capture.get(cv2.CAP_PROP_POS_MSEC) / 1000))
    return frames


def packets(path):
    """Returns the place, size and timestamp of each packet, and whether it is a key frame."""
    with av.open(str(path)) as container:
        found = container.demux(video=0)
        return [(one.pos, one.size, one.pts, one.is_keyframe) for one in found if one.size]


class _Bits:
    """Spells a unit of H.264. `golomb` is the standard's code for a number of any size."""

    def __init__(self):
        self.text = ""

    def fixed(self, width, *values):
        self.text += "".join(f"{value:0{width}b}" for value in values)
        return self

    def golomb(self, *values):
        for value in values:
            self.fixed(2 * (value + 1).bit_length() - 1, value + 1)
        return self

    def aligned(self):
        self.text += "0" * (-len(self.text) % 8)
        return self

    def unit(self, header):
        text = self.fixed(1, 1).aligned().text
        data = int(text, 2).to_bytes(len(text) // 8)
        return bytes([0, 0, 0, 1, header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", data)


def _field(number, is_bottom):
    """One field of a 96x64 frame, in uncompressed macroblocks."""
    in_group = number % 12
    is_key = in_group == 0 and not is_bottom
    bits = _Bits().golomb(0, 7, 0).fixed(8, in_group).fixed(1, 1, is_bottom)
    bits.golomb(*[number // 12] * is_key).fixed(8, 2 * in_group + is_bottom)
    bits.fixed(1 + is_key, 0).golomb(0)
    luma = np.where(spelling(number)[is_bottom::2, :, 0] > 127, 235, 16)
    for block in luma.reshape(2, 16, 6, 16).swapaxes(1, 2).reshape(12, 256):
        bits.golomb(25).aligned().fixed(8, *block, *[128] * 128)
    sequence = _Bits().fixed(8, 77, 0, 30).golomb(0, 4, 0, 4, 2).fixed(1, 0).golomb(5, 1)
    sequence.fixed(1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1).fixed(32, 1, 50).fixed(1, 1, 0, 0, 0, 0)
    slices = _Bits().golomb(0, 0).fixed(2, 0).golomb(0, 0, 0).fixed(3, 0).golomb(0, 0, 0)
    settings = sequence.unit(0x67) + slices.fixed(3, 0).unit(0x68)
    return b"\0\0\0\1\x09\xf0" + settings * is_key + bits.unit(0x65 if is_key else 0x61)


def write_fields(path, count, fields_in_a_packet):
    """Codes each frame as two fields, as AVCHD cameras do and x264 cannot."""
    fields = [_field(number, is_bottom) for number in range(count) for is_bottom in (0, 1)]
    kind = "mpegts" if path.suffix == ".mts" else None
    with av.open(io.BytesIO(b"".join(fields))) as plain, av.open(str(path), "w", kind) as container:
        stream = container.add_stream_from_template(plain.streams.video[0])
        for at in range(0, len(fields), fields_in_a_packet):
            packet = av.Packet(b"".join(fields[at : at + fields_in_a_packet]))
            packet.pts = packet.dts = at
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.duration, packet.is_keyframe = fields_in_a_packet, at % 24 == 0
            container.mux(packet)
    return path
