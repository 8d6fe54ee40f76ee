"""The time of each of a video's frames, and its key frames. The packets tell them."""

import functools
import itertools
import zlib
from dataclasses import dataclass

import msgspec
import numpy as np

from shardwright.errors import Reject
from shardwright.imaging.frames import container_damage, packet_table
from shardwright.imaging.frames.video_file import Demuxer, Video
from shardwright.imaging.geometry import Size
from shardwright.runtime.dtypes import Array

# These stamp a packet with the time at which it is decoded, which need not be when it is shown.
_WITHOUT_SHOWING_TIMES = ("avi", "asf", "mpeg")
# FFmpeg stamps some or all of their packets by counting, so a hole shifts every later time.
_STAMPED_BY_COUNTING = ("avi", "mpeg", "mxf")
_PROGRESSIVE = 1  # FFmpeg's number for that order of fields.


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
    """The timestamps of the packets that are damaged, or before which others are missing."""
    is_cut_short: bool

    @functools.cached_property
    def times(self) -> Array:
        return np.asarray((self.stamps - self.stamps[0]) * self.seconds_of_a_tick)

    def key_before(self, stamp: int) -> int:
        return int(self.keys[max(0, int(self.keys.searchsorted(stamp, "right")) - 1)])

    def is_key(self, stamp: int) -> bool:
        return self.key_before(stamp) == stamp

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
    with video.opened() as demuxer:
        table, codec = packet_table.read(demuxer, most), demuxer.stream.codec_context
        rows = _require_a_key_frame(table.rows)
        is_damaged = container_damage.damaged(demuxer, rows)
        is_gap = is_damaged | container_damage.after_holes(demuxer, table)
        is_cut_short = container_damage.ends_early(demuxer, table)
        size = (codec.width, codec.height)
        stamps, tick, is_stamped = _clock(demuxer, rows)
        if is_gap.any() and (not is_stamped or demuxer.format in _STAMPED_BY_COUNTING):
            # Nothing tells the time of a frame after the hole, so the video ends before it.
            keys_before = np.flatnonzero(rows["is_key"][: is_gap.argmax()])
            rows = _require_a_key_frame(rows[: keys_before.max(initial=0)])
            is_damaged = is_gap = np.zeros(len(rows), bool)
            (stamps, tick, is_stamped), is_cut_short = _clock(demuxer, rows), True
        elif is_cut_short and is_stamped:
            # A frame that is shown after the first missing packet is due would get a wrong number.
            intact = rows["decoded_at"][~is_damaged]
            last = np.nanmax(intact, initial=stamps[0])
            stamps, is_gap = stamps[stamps <= last], is_gap & (rows["stamp"] <= last)
    is_start = rows["starts_afresh"] & ~is_damaged
    is_start[rows["is_key"].argmax()] = True
    keys = rows["stamp"][is_start] if is_stamped else stamps[:1]
    gaps = tuple(rows["stamp"][is_gap].tolist())
    return Timeline(video.etag, size, tick, stamps, keys, is_stamped, gaps, is_cut_short)


def _require_a_key_frame(rows: Array) -> Array:
    if not _shown(rows).size:
        raise Reject("undecodable", "The video holds no frame that can be decoded. Replace it.")
    return rows


def _shown(rows: Array) -> Array:
    """A recording that starts in the middle of a stream has packets that need earlier ones."""
    return np.asarray(rows[rows["is_shown"] & (rows["is_key"].cumsum() > 0)])


def _clock(demuxer: Demuxer, rows: Array) -> tuple[Array, float, bool]:
    """Returns the frames' timestamps, the seconds of a tick, and whether packets tell frames."""
    stream, codec = demuxer.stream, demuxer.stream.codec_context
    tick, keys = float(stream.time_base), rows[rows["is_key"]]
    of_packets = np.sort(_shown(rows)["stamp"])
    has_showing_times = rows["has_stamp"].all() and not (
        demuxer.format in _WITHOUT_SHOWING_TIMES
        and (codec.has_b_frames or codec.name in ("h264", "hevc"))
    )
    restarts = any(
        (np.diff(column) * tick < -0.5).any() for column in (keys["stamp"], rows["decoded_at"])
    )
    stamps = _without_second_fields(demuxer, of_packets)
    is_ordered = (np.diff(stamps) > 0).all() and (np.diff(keys["stamp"]) > 0).all()
    if restarts or not (is_ordered or has_showing_times):
        # Joined recordings count their time anew, so the frame rate must tell.
        has_fields = len(stamps) < len(of_packets)
        count = len(of_packets) // 2 if has_fields else len(of_packets)
        rate = codec.framerate if has_fields else stream.guessed_rate or 25
        return np.arange(count or 1), 1 / float(rate), False
    is_stamped = has_showing_times and is_ordered and len(stamps) == len(of_packets)
    # After a key frame of intra refresh, only the decoder knows which frame is the first whole one.
    is_stamped &= keys["starts_afresh"][0]
    from_first_key = stamps[stamps >= min(keys["stamp"][0], stamps[-1])]
    return from_first_key, tick, bool(is_stamped)


def _without_second_fields(demuxer: Demuxer, stamps: Array) -> Array:
    """Interlaced H.264, as from an AVCHD camera, may have a packet for each half of a frame."""
    codec = demuxer.stream.codec_context
    if codec.name != "h264" or codec.field_order == _PROGRESSIVE or not codec.framerate:
        return stamps
    most_of_a_frame = 0.75 / (codec.framerate * demuxer.stream.time_base)
    firsts = stamps[:1].tolist()
    for stamp in stamps.tolist():
        if stamp - firsts[-1] > most_of_a_frame:
            firsts.append(stamp)
    return np.array(firsts) if len(firsts) < len(stamps) and _has_fields(demuxer) else stamps


def _has_fields(demuxer: Demuxer) -> bool:
    """Only decoding tells fields from frames that follow each other sooner than they should."""
    demuxer.rewind()
    first = list(itertools.islice(demuxer.packets_from_a_key_frame(), 16))
    frames = sum(len(demuxer.decode(packet) or ()) for packet in [*first, None])
    return frames <= 0.75 * len(first)
