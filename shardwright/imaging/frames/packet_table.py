"""What each packet of a video says about itself, gathered in one pass as columns."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import Reject
from shardwright.imaging.frames import nal_units
from shardwright.imaging.frames.video_file import Demuxer
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

_COLUMNS = np.dtype(
    [
        ("stamp", np.int64),  # When it is shown, or else when it is decoded.
        ("decoded_at", np.float64),  # NaN if the container does not say.
        ("position", np.int64),
        ("has_stamp", bool),
        ("is_key", bool),
        ("starts_afresh", bool),
        ("is_shown", bool),
        ("is_corrupt", bool),
        ("follows_damage", bool),
    ]
)


class PacketTable(NamedTuple):
    rows: Array
    """A record of `_COLUMNS` for each packet, in the order of the file."""
    ends_in_damage: bool
    is_whole: bool
    """False if the reading stopped before the end of the file, because it was asked to."""


def read(demuxer: Demuxer, most: int | None) -> PacketTable:
    codec, ends_in_damage = demuxer.stream.codec_context, False

    def described() -> Iterator[tuple[Any, ...]]:
        nonlocal ends_in_damage
        stamp = 0
        for packet, follows_damage in demuxer.packets():
            if packet is None:
                ends_in_damage = True
                return
            stamp = next(one for one in (packet.pts, packet.dts, stamp) if one is not None)
            yield (
                stamp,
                math.nan if packet.dts is None else packet.dts,
                packet.pos or 0,
                packet.pts is not None,
                packet.is_keyframe,
                packet.is_keyframe and nal_units.starts_afresh(packet, codec),
                _is_shown(packet, codec),
                packet.is_corrupt,
                follows_damage,
            )

    rows = np.fromiter(itertools.islice(described(), most or limits.FRAMES + 1), _COLUMNS)
    if len(rows) > limits.FRAMES:
        detail = f"The video has over {limits.FRAMES:,} frames. Cut it into parts."
        raise Reject("too_many_frames", detail)
    return PacketTable(rows, ends_in_damage, len(rows) != most)


def _is_shown(packet: Any, codec: Any) -> bool:
    """A trimmed video keeps packets that it does not show, and VP8 has hidden frames."""
    is_hidden = codec.name == "vp8" and not memoryview(packet)[0] & 0x10
    return not (packet.is_discard or is_hidden)
