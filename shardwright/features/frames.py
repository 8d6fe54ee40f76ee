"""Makes a sample of each chosen frame of a video, or page of an image file."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from shardwright import storage
from shardwright.containers.fields import Fields, floats, ints
from shardwright.errors import BadRecord, Reject, SourceChanged, UsageError
from shardwright.features.base import FieldSpec, LoadedRow, Review
from shardwright.features.image import ImageFeature
from shardwright.features.splitter import Splitter, Unit
from shardwright.imaging import windows
from shardwright.imaging.frames import choice, pages, timeline, video
from shardwright.imaging.frames.choice import NO_TIME, Frame
from shardwright.imaging.frames.timeline import Timeline
from shardwright.imaging.frames.video_file import Video
from shardwright.imaging.geometry import Geometry, Size
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import Row, UnitCount
from shardwright.runtime import limits, memory
from shardwright.runtime.dtypes import Array

if TYPE_CHECKING:
    from shardwright.features.collection import Features

# A range's samples are held together. It also ends at a key frame once it has decoded so many
# pixels, which takes about a second, so that all workers have some.
_BYTES_OF_A_RANGE, _PIXELS_OF_A_RANGE = 16 << 20, 400_000_000
# Each range of a file of pages reads the whole file, and of an animation also decodes all earlier
# frames. So those ranges are larger, and at least as large as the file.
_BYTES_OF_A_RANGE_OF_PAGES = 96 << 20
_PACKETS_PROBED = 300
_ONE = UnitCount(1, 1)


class FrameFeature(Splitter, tag="frames", frozen=True, kw_only=True):
    units_name = "frames"

    take: str = "all"
    """`all`, `every:N`, or a rate such as `2fps`."""

    def __post_init__(self) -> None:
        choice.parse(self.take)

    def check_recipe(self, features: "Features") -> None:
        super().check_recipe(features)
        if not features.having(ImageFeature):
            raise UsageError(
                "--frames applies only to pictures. An array feature keeps all pages without it."
            )
        if features.is_annotated:
            raise UsageError(
                "Boxes and masks describe one picture, and would be repeated on every frame. "
                "--frames first stores the first frame with them."
            )

    def count(self, features: "Features", row: Row, paths: dict[str, str]) -> UnitCount:
        return self._count(features, row, paths, None)

    def count_first(self, features: "Features", row: Row, paths: dict[str, str]) -> UnitCount:
        return self._count(features, row, paths, _PACKETS_PROBED)

    def _count(
        self, features: "Features", row: Row, paths: dict[str, str], most: int | None
    ) -> UnitCount:
        image, name = _image_and_name(features, row)
        if storage.is_url(path := paths[name]) or path.lower().endswith((".jpg", ".jpeg")):
            return _ONE
        if not (found := Video.at(path)):
            data, _ = storage.at(path).read(path, limits.FILE_MB << 20)
            if not (found := Video.in_memory(name, data)):
                return self._count_pages(image, data)
        scanned = timeline.scan(found, most)
        chosen = choice.parse(self.take).among(len(scanned.stamps), scanned.times)
        together = _frames_that_fit(image, scanned.size, _BYTES_OF_A_RANGE)
        return UnitCount(len(chosen), together, _starts(scanned, chosen, together), scanned.pack())

    def _count_pages(self, image: ImageFeature, data: bytes) -> UnitCount:
        with pages.of(data, image.max_pixels, None) as stack:
            if not stack:
                return _ONE
            chosen = choice.parse(self.take).among(stack.total, stack.times())
        room = max(_BYTES_OF_A_RANGE_OF_PAGES, len(data))
        return UnitCount(len(chosen), _frames_that_fit(image, stack.size, room))

    def open(self, features: "Features", loaded: LoadedRow, wanted: slice) -> Iterator[Unit]:
        image, name = _image_and_name(features, loaded.row)
        if found := loaded.video(name):
            scanned, take = _timeline_of(found, loaded.row), choice.parse(self.take)
            frames = video.frames(found, scanned, take, wanted, loaded.max_pixels)
            missing = _missing(scanned) if wanted.stop is None else ()  # The last range says it.
            yield from _intact(loaded, frames, missing)
            return
        window = windows.parse(image.window) if image.window else None
        with pages.of(loaded.files[name], image.max_pixels, window) as stack:
            yield from (
                _intact(loaded, self._of_pages(stack, wanted)) if stack else [Unit(0)][wanted]
            )

    def place_of(self, features: "Features", loaded: LoadedRow, number: int) -> int:
        """Returns the place of a frame among the chosen ones, or 0 if the file is at fault."""
        image, name = _image_and_name(features, loaded.row)
        with contextlib.suppress(Reject, KeyError):
            if found := loaded.video(name):
                scanned = _timeline_of(found, loaded.row)
                total, times = len(scanned.stamps), scanned.times
                return int(choice.parse(self.take).among(total, times).searchsorted(number))
            with pages.of(loaded.files[name], image.max_pixels, None) as stack:
                if stack:
                    chosen = choice.parse(self.take).among(stack.total, stack.times())
                    return int(chosen.searchsorted(number))
        return 0

    def _of_pages(self, stack: pages.Pages, wanted: slice) -> Iterator[Frame]:
        times = stack.times()
        for number in choice.parse(self.take).among(stack.total, times)[wanted].tolist():
            try:
                picture = stack.open(number).decoded()
            except Reject as reject:
                if reject.reason != "undecodable":
                    raise Reject(reject.reason, f"Frame {number:,}: {reject.detail}") from None
                picture = None
            yield Frame(number, NO_TIME if times is None else float(times[number]), picture)

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {
            f"{key}/index": FieldSpec("int64", meaning="counts the source's frames"),
            f"{key}/time": FieldSpec("float", meaning="seconds"),
        }

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        return {f"{key}/index": ints([loaded.unit]), f"{key}/time": floats([loaded.time])}

    def unit_of(self, key: str, fields: Fields) -> Unit:
        return Unit(fields[f"{key}/index"].values[0], time=fields[f"{key}/time"].values[0])

    def check(self, key: str, fields: Fields, review: Review) -> None:
        unit = self.unit_of(key, fields)
        if unit.number < 0 or not (unit.time >= 0 or unit.time == NO_TIME):
            raise BadRecord("the frame lies before the start of its source", "bad_frame")


def _intact(
    loaded: LoadedRow, frames: Iterable[Frame], missing: Iterable[str] = ()
) -> Iterator[Unit]:
    """Yields a unit for each frame that could be decoded, and notes the others as losses."""
    has_any = False
    for is_intact, group in itertools.groupby(frames, lambda frame: bool(frame.picture)):
        if not is_intact:
            loaded.observed.losses += (_lost(list(group)),)
            continue
        for frame in group:
            has_any = True
            yield Unit(frame.number, frame=frame.picture, time=frame.time)
            memory.start_next_frame()
    loaded.observed.losses += tuple(missing)
    if loaded.observed.losses and not has_any:
        raise Reject("undecodable", " ".join(loaded.observed.losses))


def _image_and_name(features: "Features", row: Row) -> tuple[ImageFeature, str]:
    (image,) = features.having(ImageFeature).values()
    return image, fill(image.source or "", row)


def _timeline_of(found: Video, row: Row) -> Timeline:
    """The planner has scanned each video but a download."""
    packed = row.unit_count.notes if row.unit_count else b""
    scanned = timeline.unpack(packed) if packed else timeline.scan(found)
    if scanned.etag != found.etag:
        raise SourceChanged(f"{found.path} changed while the job ran. Run it again.")
    return scanned


def _frames_that_fit(image: ImageFeature, size: Size, room: int) -> int:
    stored = Geometry.plan((max(size[0], 1), max(size[1], 1)), 1, image.resize, image.upscale)
    return min(1000, room // (1000 + image.usual_bytes(stored.canvas)))


def _starts(scanned: Timeline, chosen: Array, together: int) -> tuple[int, ...]:
    """Returns the places among the chosen frames at which ranges start, each after a key frame."""
    groups = scanned.keys.searchsorted(scanned.stamps[chosen], "right")
    firsts = (np.flatnonzero(np.diff(groups)) + 1).tolist()
    starts, enough = [0], _PIXELS_OF_A_RANGE / max(1, scanned.size[0] * scanned.size[1])
    for first, following in itertools.pairwise([*firsts, len(chosen)]):
        if following - starts[-1] > together or chosen[first] - chosen[starts[-1]] >= enough:
            starts.append(first)
    return tuple(starts[1:])


def _lost(frames: list[Frame]) -> str:
    first, last = frames[0], frames[-1]
    if len(frames) == 1:
        when = "" if first.time == NO_TIME else f", at {first.time:.2f} s,"
        return f"Frame {first.number:,}{when} is damaged. Replace the file."
    when = "" if first.time == NO_TIME else f", from {first.time:.2f} to {last.time:.2f} s,"
    return f"Frames {first.number:,} to {last.number:,}{when} are damaged. Replace the file."


def _missing(scanned: Timeline) -> Iterator[str]:
    """Says where the container itself is damaged, so that nobody can count the frames it lacks."""
    if scanned.gaps:
        seconds = (scanned.gaps[0] - scanned.stamps[0]) * scanned.seconds_of_a_tick
        yield (
            f"Parts of the file are missing, first at about {seconds:.2f} s, and frame/index does "
            "not count the frames that were there. Replace the file."
        )
    if scanned.is_cut_short:
        yield (
            f"The video is cut short or damaged after frame {len(scanned.stamps) - 1:,}, at "
            f"{scanned.times[-1]:.2f} s. Replace the file."
        )
