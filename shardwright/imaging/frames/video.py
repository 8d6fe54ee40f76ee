"""A video's chosen frames as pictures: upright, and in the colours that a player shows."""

import itertools
import threading
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import Reject
from shardwright.imaging import decode
from shardwright.imaging.frames import timeline as timelines
from shardwright.imaging.frames import video_decoding
from shardwright.imaging.frames.choice import Choice, Frame
from shardwright.imaging.frames.timeline import Timeline
from shardwright.imaging.frames.video_file import Video
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

_PACKETS_FOR_THE_FIRST = 300
_PIXEL_BYTES = 30  # A decoder holds up to 16 earlier frames.
_HIGH_DYNAMIC_RANGE = (16, 18)  # FFmpeg's numbers for the transfer functions PQ and HLG.
# The EXIF orientation that does what a display matrix does, by the signs of its four terms.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1, (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip
_this_thread = threading.local()


class _Bookmark(NamedTuple):
    """A decoder that a range has left between two key frames, for a later range to go on with."""

    video: Video
    choice: Choice
    place: int
    frames: Generator[Frame, None, None]


def frames(
    video: Video, timeline: Timeline, choice: Choice, wanted: slice, max_pixels: int
) -> Iterator[Frame]:
    """Yields a range of the chosen frames."""
    decode.admit(timeline.size, max_pixels, _PIXEL_BYTES)
    chosen = choice.among(len(timeline.stamps), timeline.times)
    start, stop, _ = wanted.indices(len(chosen))

    def key_of(place: int) -> int:
        return timeline.key_before(int(timeline.stamps[chosen[place]]))

    if start >= stop:
        return
    mark: _Bookmark | None = vars(_this_thread).pop("bookmark", None)
    is_near = mark and mark[:2] == (video, choice) and mark.place <= start
    if not (mark and is_near and key_of(mark.place) == key_of(start)):
        mark = _Bookmark(video, choice, start, _frames_from(video, timeline, chosen, start))
    yield from itertools.islice(mark.frames, start - mark.place, stop - mark.place)
    video.require_unchanged()
    # Without it, a video of few key frames would be decoded from its start for every range.
    if stop < len(chosen) and key_of(stop) == key_of(stop - 1):
        _this_thread.bookmark = mark._replace(place=stop)


def first_picture(video: Video, max_pixels: int) -> Picture:
    timeline = timelines.scan(video, _PACKETS_FOR_THE_FIRST)
    decode.admit(timeline.size, max_pixels, _PIXEL_BYTES)
    first = next(_frames_from(video, timeline, np.array([0]), 0), None)
    if not (first and first.picture):
        raise Reject("undecodable", "The video's first frame is damaged. Replace the file.")
    return first.picture


def _frames_from(
    video: Video, timeline: Timeline, chosen: Array, start: int
) -> Generator[Frame, None, None]:
    with video.opened() as demuxer:
        from av.video.reformatter import VideoReformatter

        converter = VideoReformatter()
        decoded = video_decoding.decode(demuxer, timeline, chosen, start)
        for number, frame in zip(chosen[start:], decoded, strict=False):
            picture = (
                None
                if frame is None
                else _picture(frame, converter, demuxer.width_of_a_pixel(frame))
            )
            yield Frame(int(number), float(timeline.times[number]), picture)


def _picture(frame: Any, converter: Any, width_of_a_pixel: float) -> Picture:
    def pixels(_shrink: int) -> Array:
        import av

        try:
            converted = converter.reformat(
                frame, format="rgba", src_color_range=frame.color_range, threads=1
            )
        except MemoryError:
            raise
        except av.FFmpegError:
            raise Reject(
                "undecodable",
                f"FFmpeg cannot turn the video's colours into RGB ({frame.format.name}, colour "
                f"matrix {int(frame.colorspace)}). Export it with the matrix BT.709.",
            ) from None
        return np.ascontiguousarray(converted.to_ndarray())

    return Picture(
        (frame.width, frame.height),
        _orientation(frame),
        pixels,
        warning_codes={"high_dynamic_range"} if frame.color_trc in _HIGH_DYNAMIC_RANGE else set(),
        pixel_aspect=float(1 / width_of_a_pixel),
    )


def _orientation(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    terms = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.rint(terms / max(np.abs(terms).max(), 1)).astype(int)
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)
