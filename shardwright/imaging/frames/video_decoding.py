"""Decodes chosen frames of a video, and no more of the others than those need."""

import bisect
import collections
import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from shardwright.imaging.frames.timeline import Timeline
from shardwright.imaging.frames.video_file import Demuxer
from shardwright.runtime.dtypes import Array

_SECONDS_EARLIER = (0, 1, 10)
_B_FRAME = 3

Frames = Generator[Any | None, None, None]
"""PyAV's frames, with None in place of each that is lost to damage."""


def decode(demuxer: Demuxer, timeline: Timeline, chosen: Array, start: int) -> Frames:
    """Yields an item for each of the `chosen` frame numbers, from the place `start` on."""
    if not timeline.is_stamped:
        yield from _by_counting(demuxer, chosen[start:].tolist())
        return
    stamps = timeline.stamps[chosen].tolist()
    while start < len(stamps):
        for frame in _run(demuxer, timeline, stamps, start):
            start += 1
            yield frame


class _Damage(NamedTuple):
    turn: int
    """Counts the packets that were fed before it."""
    stamp: int


class _Decoder:
    """Holds each frame back until all that it may refer to are known to be intact."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._codec = demuxer, demuxer.stream.codec_context
        self._turns = itertools.count()
        self._waiting: dict[int, int] = {}
        """The turn at which each timestamp was fed, until its frame comes out."""
        self._held = collections.deque[tuple[int, Any]]()
        self.damage: _Damage | None = None
        """The first damaged packet."""

    def frames_of(self, packets: Iterator[tuple[Any, bool]], timeline: Timeline) -> Iterator[Any]:
        """Yields the intact frames of the packets, and stops at the first damage."""
        for packet, is_wanted in packets:
            if packet.pts in timeline.gaps and not timeline.is_key(packet.pts):
                self._note_damage(next(self._turns), packet.pts)
            else:
                yield from self._feed(packet, is_wanted=is_wanted)
            if self.damage:
                break
        if self._waiting:
            self._decode(None)
        yield from (one for turn, one in self._held if not self.damage or turn < self.damage.turn)

    def _feed(self, packet: Any, *, is_wanted: bool) -> Iterator[Any]:
        turn = self._waiting[packet.pts] = next(self._turns)
        if self._codec.name == "h264":  # It can tell the frames that no other refers to.
            self._codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        if not self._decode(packet):
            self._note_damage(turn, packet.pts)
        unsure = min(self._waiting.values(), default=turn + 1)
        while self._held and self._held[0][0] < unsure and not self.damage:
            yield self._held.popleft()[1]

    def _decode(self, packet: Any) -> bool:
        frames = self._demuxer.decode(packet)
        for frame in frames or ():
            if (turn := self._waiting.get(frame.pts)) is None:
                continue
            self._waiting = {stamp: at for stamp, at in self._waiting.items() if stamp > frame.pts}
            self._held.append((turn, frame))
            if frame.is_corrupt:
                self._note_damage(turn, frame.pts)
        return frames is not None

    def _note_damage(self, turn: int, stamp: int) -> None:
        if not self.damage or turn < self.damage.turn:
            self.damage = _Damage(turn, stamp)


def _run(demuxer: Demuxer, timeline: Timeline, stamps: list[int], start: int) -> Frames:
    """Decodes from a key frame on, until it meets damage or a seek would save work.

    It yields an item for each of some `stamps` from `start` on, and at least one.
    """
    decoder, place = _Decoder(demuxer), start
    for frame in decoder.frames_of(_needed_packets(demuxer, timeline, stamps, start), timeline):
        while place < len(stamps) and stamps[place] <= frame.pts:
            yield frame if stamps[place] == frame.pts else None
            place += 1
    # Damage costs the frames up to the next key frame. The next run starts there.
    lost_until = max(stamps[start], decoder.damage.stamp) if decoder.damage else stamps[start]
    lost_key = timeline.key_before(lost_until)
    while place < len(stamps) and timeline.key_before(stamps[place]) <= lost_key:
        yield None
        place += 1


def _needed_packets(
    demuxer: Demuxer, timeline: Timeline, stamps: list[int], start: int
) -> Iterator[tuple[Any, bool]]:
    """Yields packets, each with whether its frame is wanted, until a seek would skip some."""
    latest_key = timeline.key_before(stamps[start])
    first_missing, found = start, set[int]()  # Packets come in another order than their frames.
    for packet in _packets_from(demuxer, timeline, latest_key):
        if timeline.is_key(packet.pts):
            latest_key = packet.pts
        if first_missing == len(stamps) or timeline.key_before(stamps[first_missing]) > latest_key:
            return
        place = bisect.bisect_left(stamps, packet.pts)
        if is_wanted := stamps[place : place + 1] == [packet.pts]:
            found.add(place)
        while first_missing in found:
            found.remove(first_missing)
            first_missing += 1
        yield packet, is_wanted


def _packets_from(demuxer: Demuxer, timeline: Timeline, key: int) -> Iterator[Any]:
    """Yields the packets from a key frame on, without those that are shown before it."""
    for seconds in (*_SECONDS_EARLIER, None):
        if seconds is None:
            demuxer.rewind()
        else:
            demuxer.seek(key - round(seconds / timeline.seconds_of_a_tick))
        packets = (one for one, _ in demuxer.packets() if one is not None and one.pts is not None)
        first = next((one for one in packets if one.is_keyframe and one.pts >= key), None)
        if first is not None and first.pts == key:  # Or the seek has passed it.
            demuxer.stream.codec_context.flush_buffers()
            return itertools.chain([first], (one for one in packets if one.pts > key))
    return iter(())


def _by_counting(demuxer: Demuxer, numbers: list[int]) -> Frames:
    """Serves a video whose timestamps do not tell its frames. It may end before `numbers`."""
    wanted = collections.deque(numbers)
    with contextlib.closing(_frames_until_damage(demuxer)) as frames:
        for number, frame in enumerate(frames):
            if frame is None:  # Nobody can count the frames that it has cost, so all are lost.
                yield from itertools.repeat(None, len(wanted))
                return
            if number == wanted[0]:
                yield frame
                wanted.popleft()
                if not wanted:
                    return


def _frames_until_damage(demuxer: Demuxer) -> Frames:
    """A frame waits for the next that is no B-frame, since it may refer to that one."""
    held = []
    for packet in itertools.chain(demuxer.packets_from_a_key_frame(), [None]):
        frames = demuxer.decode(packet)
        if frames is None or any(frame.is_corrupt for frame in frames):
            yield None
            return
        for frame in frames:
            held.append(frame)
            if frame.pict_type != _B_FRAME:
                yield from held
                held = []
    yield from held
