"""Decodes chosen frames of a video, and no more of the others than those need."""

import bisect
import collections
import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any

from shardwright.imaging.frames import nal_units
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


class _Decoder:
    """Holds each frame back until all that it may refer to are known to be intact."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._codec = demuxer, demuxer.stream.codec_context
        self._turns = itertools.count()
        self._waiting: dict[int, int] = {}
        """The turn at which each timestamp was fed, until its frame comes out."""
        self._held = collections.deque[tuple[int, Any]]()
        self.damage: tuple[int, int] | None = None
        """The turn and the timestamp of the first damaged packet."""

    def feed(self, packet: Any, *, is_wanted: bool) -> Iterator[Any]:
        turn = self._waiting[packet.pts] = next(self._turns)
        if self._codec.name == "h264":  # It can tell the frames that no other refers to.
            self._codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        if not self._decode(packet):
            self._note_damage(turn, packet.pts)
        unsure = min(self._waiting.values(), default=turn + 1)
        while self._held and self._held[0][0] < unsure and not self.damage:
            yield self._held.popleft()[1]

    def stop_at(self, stamp: int) -> None:
        self._note_damage(next(self._turns), stamp)

    def finish(self) -> Iterator[Any]:
        if self._waiting:
            self._decode(None)
        return (frame for turn, frame in self._held if not self.damage or turn < self.damage[0])

    def _decode(self, packet: Any) -> bool:
        frames = _decoded(self._demuxer, packet)
        for frame in frames or ():
            if (turn := self._waiting.get(frame.pts)) is None:
                continue
            self._waiting = {stamp: at for stamp, at in self._waiting.items() if stamp > frame.pts}
            self._held.append((turn, frame))
            if frame.is_corrupt:
                self._note_damage(turn, frame.pts)
        return frames is not None

    def _note_damage(self, turn: int, stamp: int) -> None:
        self.damage = min(self.damage or (turn, stamp), (turn, stamp))


def _decoded(demuxer: Demuxer, packet: Any) -> list[Any] | None:
    """Returns the frames that a packet brings out, or None if it is damaged."""
    import av

    codec = demuxer.stream.codec_context
    if packet is not None and (packet.is_corrupt or nal_units.has_zeroed_bytes(packet, codec)):
        return None
    with demuxer.logged():
        try:
            return list(codec.decode(packet))
        except MemoryError:
            raise
        except av.FFmpegError:
            return None


def _run(demuxer: Demuxer, timeline: Timeline, stamps: list[int], start: int) -> Frames:
    """Decodes from a key frame on, until it meets damage or a seek would save work.

    It yields an item for each of some `stamps` from `start` on, and at least one.
    """
    decoder, own_key = _Decoder(demuxer), timeline.key_before(stamps[start])
    latest_key, unfed, fed = own_key, start, set[int]()

    def decoded() -> Iterator[Any]:
        nonlocal latest_key, unfed
        for packet in _packets_from(demuxer, timeline, own_key):
            if is_key := packet.is_keyframe and timeline.key_before(packet.pts) == packet.pts:
                latest_key = packet.pts
            if unfed == len(stamps) or timeline.key_before(stamps[unfed]) > latest_key:
                break
            if packet.pts in timeline.gaps and not is_key:
                decoder.stop_at(packet.pts)
                break
            place = bisect.bisect_left(stamps, packet.pts)
            fed.add(place if (is_wanted := stamps[place : place + 1] == [packet.pts]) else -1)
            while unfed in fed:
                fed.remove(unfed)
                unfed += 1
            yield from decoder.feed(packet, is_wanted=is_wanted)
            if decoder.damage:
                break
        yield from decoder.finish()

    place = start
    for frame in decoded():
        while place < len(stamps) and stamps[place] <= frame.pts:
            yield frame if stamps[place] == frame.pts else None
            place += 1
    # Damage costs the frames up to the next key frame. The next run starts there.
    lost_key = max(own_key, timeline.key_before(decoder.damage[1])) if decoder.damage else own_key
    while place < len(stamps) and timeline.key_before(stamps[place]) <= lost_key:
        yield None
        place += 1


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
    with contextlib.closing(_all_frames(demuxer)) as frames:
        for number, frame in enumerate(frames):
            if number == wanted[0]:
                yield frame
                wanted.popleft()
                if not wanted:
                    return


def _all_frames(demuxer: Demuxer) -> Frames:
    """Yields every frame. After damage, each packet up to the next key frame stands for a lost one.

    A frame waits for the next that is no B-frame, since it may refer to that one.
    """
    packets = (packet for packet, _ in demuxer.packets() if packet is not None)
    started = itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
    fed, given, is_broken, held = 0, 0, False, list[Any]()
    for packet in itertools.chain(started, [None]):
        if is_broken and (packet is None or packet.is_keyframe):
            yield from itertools.repeat(None, fed - given)
            given, is_broken, held = fed, False, []
            demuxer.stream.codec_context.flush_buffers()
        fed += 1
        if is_broken:
            continue
        frames = _decoded(demuxer, packet)
        is_broken = frames is None
        for frame in frames or ():
            is_broken |= frame.is_corrupt
            held.append(frame)
            if not is_broken and frame.pict_type != _B_FRAME:
                yield from held
                given, held = given + len(held), []
    yield from itertools.repeat(None, fed - 1 - given) if is_broken else held
