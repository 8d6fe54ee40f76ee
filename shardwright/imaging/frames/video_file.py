"""Opens a video with PyAV, so that FFmpeg sees one file object and can open nothing else."""

import contextlib
import functools
import importlib.util
import io
import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from shardwright import storage
from shardwright.errors import Reject, SourceChanged, UsageError
from shardwright.imaging import video_names
from shardwright.imaging.frames import nal_units
from shardwright.runtime import limits, memory
from shardwright.storage.base import Checksum, checksum_of, disk_errors, open_in_parts

# Playlists, such as HLS, DASH and concat, are left out, since they name other files.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf"
# These mark a frame whose damage they have concealed. The others are told to fail at any error.
_MARK_DAMAGE = ("h264", "mpeg4", "mpeg2video", "mpeg1video")
_COVER_PICTURE = 1024  # FFmpeg calls this disposition of a stream attached_pic.
_BYTES_OF_A_REQUEST = 1 << 20
_whole_file = threading.Lock()  # Or each of a video's ranges would read it for its checksum.


@dataclass(frozen=True)
class Video:
    path: str
    etag: str
    data: bytes | None = field(default=None, compare=False)
    """The whole file, where its store cannot read a part: a download, or a member of a zip."""

    @classmethod
    def at(cls, path: str) -> "Video | None":
        """Returns None for a file that is no video by its name, or that has to be read whole."""
        if not video_names.is_named_so(path) or storage.is_url(path):
            return None
        store = storage.at(path)
        etag = store.etag(path) if store.has_ranges(path) else None
        return cls(path, etag) if etag else None

    @classmethod
    def in_memory(cls, name: str, data: bytes) -> "Video | None":
        is_video = video_names.is_named_so(name) or video_names.starts_so(data)
        return cls(name, str(checksum_of(data)), data) if is_video else None

    def checksum(self) -> Checksum | None:
        """A bucket knows the size and the CRC32C of a file, so there it costs no reading."""
        if self.data is not None:
            return checksum_of(self.data)
        with memory.without_deadline(), _whole_file:
            return _checksum(self.path, self.etag)

    def require_unchanged(self) -> None:
        if self.data is None and storage.at(self.path).etag(self.path) != self.etag:
            raise SourceChanged(f"{self.path} changed while the job ran. Run it again.")

    @contextlib.contextmanager
    def opened(self) -> Iterator["Demuxer"]:
        if not importlib.util.find_spec("av"):
            raise UsageError(f"{self.path} is a video. Install its reader: pip install av")
        with self._file() as file, contextlib.closing(Demuxer(self.path, file)) as demuxer:
            yield demuxer

    def _file(self) -> IO[bytes]:
        if self.data is not None:
            return io.BytesIO(self.data)
        with disk_errors(self.path):
            return open_in_parts(storage.at(self.path), self.path, _BYTES_OF_A_REQUEST)


@functools.lru_cache(64)
def _checksum(path: str, _etag: str) -> Checksum | None:
    return storage.at(path).checksum(path)


class _Reader:
    """A file without a name. It keeps a store's failure, which FFmpeg would take for damage."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            with disk_errors(self._path):
                return b"" if self.failure else self._file.read(size)
        except Exception as error:
            self.failure = error
            return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # A damaged file names impossible places.
            return -1

    def tell(self) -> int:
        return self._file.tell()


class Demuxer:
    """The packets of a file's main video stream."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        import av

        self._file, self._reader = file, _Reader(path, file)
        # Some damage is passed over with nothing but a line in FFmpeg's log.
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        self._open()
        self._last_packets: dict[int, Any] = {}
        """The packet that was read last, of each stream."""

    @property
    def format(self) -> str:
        return str(self.container.format.name).partition(",")[0]

    @property
    def bytes_unread(self) -> int:
        ends = ((one.pos or 0) + one.size for one in self._last_packets.values())
        return int(self.container.size - max(ends))

    @property
    def seconds_read(self) -> float:
        lasts = self._last_packets.values()
        return float(max(((one.pts or 0) + (one.duration or 0)) * one.time_base for one in lasts))

    def close(self) -> None:
        self.container.close()

    def rewind(self) -> None:
        """Not every container can seek to its very first packet, so it is opened again."""
        self.close()
        self._open()

    def seek(self, stamp: int) -> None:
        """Goes to a packet near this timestamp. Most containers go to the key frame before it."""
        import av

        with self.logged(), contextlib.suppress(av.FFmpegError):
            self.container.seek(stamp, stream=self.stream)

    def packets(self) -> Iterator[tuple[Any, bool]]:
        """Yields each packet, and whether damage came before it. None stands for a damaged end."""
        import av

        demuxed, is_damaged = self.container.demux(), False
        while True:
            with self.logged() as log:
                try:
                    packet = next(demuxed, None)
                except (av.FFmpegError, IndexError):  # PyAV raises that for an unknown stream.
                    packet, is_damaged = None, True
            is_damaged |= self._has_own_error(log)
            if packet is None:
                break
            if not packet.size:
                continue
            memory.renew_deadline()
            self._last_packets[packet.stream_index] = packet
            if packet.stream_index == self.stream.index:
                yield packet, is_damaged
                is_damaged = False
        if is_damaged:
            yield None, True

    def packets_from_a_key_frame(self) -> Iterator[Any]:
        found = (packet for packet, _ in self.packets() if packet is not None)
        return itertools.dropwhile(lambda packet: not packet.is_keyframe, found)

    def decode(self, packet: Any) -> list[Any] | None:
        """Returns the frames that a packet brings out, or None if it is damaged.

        None in place of a packet brings out the frames that the decoder still holds.
        """
        import av

        codec = self.stream.codec_context
        if packet is not None and nal_units.has_zeroed_bytes(packet, codec):
            return None
        with self.logged():
            try:
                frames = list(codec.decode(packet))
            except MemoryError:
                raise
            except av.FFmpegError:
                return None
        if packet is not None:
            self._changed_aspects.pop(packet.pts, None)
            if codec.sample_aspect_ratio not in (None, self._first_aspect):
                self._changed_aspects[packet.pts] = codec.sample_aspect_ratio
        return frames

    def width_of_a_pixel(self, frame: Any) -> float:
        """A broadcast changes it on the way. A container that overrides it does so throughout."""
        stated = self.stream.sample_aspect_ratio
        if stated == self._first_aspect:
            stated = self._changed_aspects.get(frame.pts, stated)
        return float(stated or 1)

    @contextlib.contextmanager
    def logged(self) -> Iterator[list[tuple[int, str, str]]]:
        """Collects FFmpeg's errors, which it would print. Raises if the store has failed."""
        import av

        try:
            with av.logging.Capture() as log:
                yield log
        finally:
            if self._reader.failure:
                raise self._reader.failure

    def _has_own_error(self, log: list[tuple[int, str, str]]) -> bool:
        return any(name == self.container.format.name for _, name, _ in log)

    def _open(self) -> None:
        import av

        self._file.seek(0)
        options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        with self.logged() as log:
            try:
                self.container: Any = av.open(
                    self._reader, "r", container_options=options, metadata_errors="ignore"
                )
            except av.FFmpegError as error:
                raise Reject(
                    "undecodable",
                    f"The video is damaged, incomplete or only a playlist ({error.strerror}). "
                    "Replace it.",
                ) from None
        self.opened_with_errors = self._has_own_error(log)
        streams = self.container.streams
        candidates = [streams.best("video"), *streams.video]
        moving = [one for one in candidates if one and not one.disposition & _COVER_PICTURE]
        self.stream: Any = moving[0] if moving else None
        if not (self.stream and self.stream.codec_context and self.stream.time_base):
            self.close()
            detail = "The file holds no video that FFmpeg can decode. Leave it out."
            raise Reject("not_an_image", detail)
        codec: Any = self.stream.codec_context
        self._first_aspect, self._changed_aspects = codec.sample_aspect_ratio, dict[int, Any]()
        codec.thread_count = 1  # Each core has a worker, and threads would hide where damage lies.
        checks = "crccheck" if codec.name in _MARK_DAMAGE else "crccheck+explode"
        codec.options = {"err_detect": checks, "max_pixels": str(limits.PIXELS)}
