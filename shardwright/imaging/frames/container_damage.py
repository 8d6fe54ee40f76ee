"""Finds where a container lacks packets. FFmpeg passes over most such places without an error."""

import numpy as np

from shardwright.imaging.frames.packet_table import PacketTable
from shardwright.imaging.frames.video_file import Demuxer
from shardwright.runtime.dtypes import Array

_AVI_CHUNK_HEADER_BYTES = 8


def damaged(demuxer: Demuxer, rows: Array) -> Array:
    """Marks the packets that may have lost some of their own bytes."""
    marks: Array = rows["is_corrupt"].copy()
    if demuxer.format in ("mpegts", "mpeg"):
        # Their packets pass through a parser, which puts the mark up to two packets too early.
        # Where two recordings were joined there is a mark too, but no time is missing.
        is_a_start = np.append(rows["is_key"] & ~_follows_a_jump(rows), [False, False])
        marks &= ~is_a_start[2:]
        marks = np.convolve(marks, [1, 1, 1])[: len(rows)] > 0
    return marks


def after_holes(demuxer: Demuxer, table: PacketTable) -> Array:
    """Marks the packets before which others are missing."""
    rows, stream = table.rows, demuxer.stream
    marks: Array = rows["follows_damage"].copy()
    # Opening reads the first seconds ahead, so an error there does not say where it lies.
    had_an_error = demuxer.format in ("flv", "matroska") and demuxer.opened_with_errors
    if had_an_error or (demuxer.format == "mxf" and len(rows) < (stream.duration or 0)):
        marks |= _follows_a_jump(rows)
    if demuxer.format == "avi":  # Its stamps count the packets found, and its index counts all.
        indexed = {one.pos + _AVI_CHUNK_HEADER_BYTES: one.timestamp for one in stream.index_entries}
        pairs = zip(rows["position"].tolist(), rows["decoded_at"].tolist(), strict=True)
        marks |= [indexed.get(position, stamp) > stamp for position, stamp in pairs]
    return marks


def ends_early(demuxer: Demuxer, table: PacketTable) -> bool:
    """True if the file promises frames after the last one that was found."""
    rows, stream = table.rows, demuxer.stream
    if table.ends_in_damage or not table.is_whole:
        return table.ends_in_damage
    match demuxer.format:
        case "avi":  # It counts the frames that a camera has dropped, and so do its stamps.
            return bool(rows["stamp"].max() + 3 < stream.frames)
        case "mxf":
            return len(rows) < (stream.duration or 0)
        case "flv":
            return bool(demuxer.seconds_read + 0.5 < (demuxer.container.duration or 0) / 1e6)
        case "mov":
            # A fragmented file states no count. Only a short index may follow its last fragment.
            has_a_rest = not stream.frames and demuxer.bytes_unread > 4096 + 64 * len(rows)
            return has_a_rest or len(rows) < len(stream.index_entries)
    return False


def _follows_a_jump(rows: Array) -> Array:
    steps = np.diff(rows["decoded_at"], prepend=np.nan)
    known = steps[~np.isnan(steps)]
    return np.asarray(steps > 1.5 * (np.median(known) if len(known) else np.inf))
