"""The time of each of a video's frames, and its key frames. Finding them decodes nothing."""

import array
import functools
import itertools
import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from shardwright.errors import Reject
from shardwright.imaging.frames import nal_units
from shardwright.imaging.frames.video_file import Demuxer, Video
from shardwright.imaging.geometry import Size
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

# These stamp a packet with the time at which it is decoded, which need not be when it is shown.
_WITHOUT_SHOWING_TIMES = ("avi", "asf", "mpeg")


@dataclass(frozen=True, eq=False)
class Timeline:
    etag: str
    size: Size
    seconds_of_a_tick: float
    stamps: Array
    """The timestamp of each frame, ascending."""
    keys: Array
    """The timestamps at which decoding can start, ascending."""
    is_stamped: bool
    """If not, a packet's timestamp does not tell its frame. Frames are then counted from 0."""
    gaps: tuple[int, ...]
    """The timestamps of the packets before which others are missing."""
    is_cut_short: bool

    @functools.cached_property
    def times(self) -> Array:
        return np.asarray((self.stamps - self.stamps[0]) * self.seconds_of_a_tick)

    def key_before(self, stamp: int) -> int:
        return int(self.keys[max(0, int(self.keys.searchsorted(stamp, "right")) - 1)])

    def pack(self) -> bytes:
        """Frames follow each other evenly, so an hour of them takes a few kilobytes."""
        steps = [
            np.diff(one, prepend=0).astype("<i8").tobytes() for one in (self.stamps, self.keys)
        ]
        facts = [self.etag, self.size, self.seconds_of_a_tick]
        rest = [self.is_stamped, self.gaps, self.is_cut_short]
        return zlib.compress(msgspec.msgpack.encode([*facts, *steps, *rest]))


@functools.lru_cache(4)
def unpack(packed: bytes) -> Timeline:
    etag, (width, height), tick, stamps, keys, is_stamped, gaps, is_cut_short = (
        msgspec.msgpack.decode(zlib.decompress(packed))
    )
    stamps, keys = (np.frombuffer(steps, "<i8").cumsum() for steps in (stamps, keys))
    return Timeline(etag, (width, height), tick, stamps, keys, is_stamped, (*gaps,), is_cut_short)


def scan(video: Video, most: int | None = None) -> Timeline:
    """Reads through the packets once. With `most`, it stops after so many."""
    stamps, keys, gaps = array.array("q"), array.array("q"), list[int]()
    packets, lacks_stamps, is_cut_short = 0, False, False
    with video.opened() as demuxer:
        stream, codec = demuxer.stream, demuxer.stream.codec_context
        for packet, follows_damage in itertools.islice(demuxer.packets(), most):
            if packet is None:
                is_cut_short = True
                break
            if (packets := packets + 1) > limits.FRAMES:
                detail = f"The video has over {limits.FRAMES:,} frames. Cut it into parts."
                raise Reject("too_many_frames", detail)
            lacks_stamps |= packet.pts is None
            stamp = (packet.dts or 0) if packet.pts is None else packet.pts
            if packet.is_keyframe and (not keys or nal_units.starts_afresh(packet, codec)):
                keys.append(stamp)
            if follows_damage:
                gaps.append(stamp)
            if keys and _is_shown(demuxer, packet):
                stamps.append(stamp)
        is_cut_short |= packets != most and _ends_early(demuxer, packets, stamps)
        is_stamped = not lacks_stamps and not (
            demuxer.container.format.name in _WITHOUT_SHOWING_TIMES
            and (codec.has_b_frames or codec.name in ("h264", "hevc"))
        )
        size, tick = (codec.width, codec.height), float(stream.time_base)
        rate = float(stream.guessed_rate or 25)
    # A recording that starts in the middle of a stream has frames that need earlier ones.
    shown = np.sort(np.array(stamps, np.int64))
    is_ordered = bool((np.diff(shown) > 0).all() and (np.diff(keys) > 0).all())
    shown = shown[shown >= keys[0]] if keys and is_ordered else np.arange(len(shown))
    if not len(shown):
        raise Reject("undecodable", "The video holds no frame that can be decoded. Replace it.")
    if not is_ordered:  # Joined recordings count their time anew, so the frame rate must tell.
        tick, is_stamped = 1 / rate, False
    starts = np.array(keys, np.int64) if is_stamped else shown[:1]
    return Timeline(video.etag, size, tick, shown, starts, is_stamped, (*gaps,), is_cut_short)


def _is_shown(demuxer: Demuxer, packet: Any) -> bool:
    """A trimmed video keeps packets that it does not show, and VP8 has hidden frames."""
    is_hidden = demuxer.stream.codec_context.name == "vp8" and not memoryview(packet)[0] & 0x10
    return not (packet.is_discard or is_hidden)


def _ends_early(demuxer: Demuxer, packets: int, stamps: "array.array[int]") -> bool:
    """True if the file's header promises frames that are not there."""
    stream, name = demuxer.stream, demuxer.container.format.name
    if name == "avi":  # It counts the frames that a camera has dropped, and so do its stamps.
        return bool(stamps) and max(stamps) + 3 < stream.frames
    return name.startswith("mov") and packets < len(stream.index_entries)
