"""Writes videos whose frames spell their own numbers, and reads videos with OpenCV."""

import io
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
