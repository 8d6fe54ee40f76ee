"""One row to its samples: load its files, plan the geometry, and let each feature encode."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Fields, size_of
from shardwright.errors import BadRecord, Filtered, Reject
from shardwright.features import own_step
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import (
    Geometric,
    HasVocabulary,
    MayBeEmpty,
    Renumbered,
    Tiled,
    Transcoded,
)
from shardwright.imaging.geometry import Geometry
from shardwright.imaging.picture import Picture
from shardwright.imaging.rasters import Raster
from shardwright.manifest.columns import fill
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary, is_integer
from shardwright.planning.earlier import Entry
from shardwright.planning.job import Job
from shardwright.runtime import admission, limits
from shardwright.runtime.dtypes import Array
from shardwright.web import fetch, urls

T = TypeVar("T")

TILE_LEFT_OUT = "tile_left_out"
TILES_LEFT_OUT = ("tiles_left_out", "Some of its tiles were empty, or skipped by the transform.")
_EMPTY = "empty_tiles"


@dataclass(slots=True)
class EncodedRow:
    row: Row
    samples: list[Fields]
    """Where there is none, `listed` says why."""
    listed: list[ListedRow]
    stamps: list[str | None]
    remarks: Sequence[str] = ()
    copied: bool = False
    """No image was decoded for it."""
    entry: Entry | None = None


def without_files(job: Job, row: Row, vocabulary: Vocabulary) -> LoadedRow:
    limit, pixels = job.recipe.source.max_file_mb << 20, job.recipe.features.max_pixels
    loaded = LoadedRow(row, {}, vocabulary, row.problem, max_bytes=limit, max_pixels=pixels)
    loaded.code, loaded.is_annotated = job.code, job.recipe.features.is_annotated
    if tiling := job.recipe.features.tiling:
        loaded.tile_size = tiling[1].size
    return loaded


def lend(
    job: Job,
    loaded: LoadedRow,
    samples: list[Fields],
    remarks: list[str],
    shapes: list[tuple[int, int, int]],
) -> None:
    """Gives a row what was made of its files before, so that they are not decoded."""
    features = job.recipe.features
    loaded.kept = [{key: fields[key] for key in features.file_keys} for fields in samples]
    loaded.remarks, loaded.file_remarks = [*remarks], remarks
    for key, (width, height, turn) in zip(features.having(Geometric), shapes, strict=True):
        loaded.pictures[key] = Picture((width, height), turn, _never)


def _never(_shrink: int) -> Array:
    raise RuntimeError("A picture that is copied is not decoded.")


def load_row(job: Job, row: Row, vocabulary: Vocabulary) -> LoadedRow:
    """A missing file is the row's fault. A failing disk or service is not, and raises."""
    loaded = without_files(job, row, vocabulary)
    limit, own_limit = loaded.max_bytes, job.recipe.source.max_file_mb != limits.FILE_MB
    if row.record and not row.problem:
        loaded.stored = CONTAINERS[row.record.format].find(row.record)
    try:
        paths = {} if row.problem else job.paths(row)
    except Reject as reject:
        paths, loaded.problem = {}, reject
    loaded.paths = paths
    loaded.origin = (
        " or ".join(map(urls.shown, paths.values())) or f"{job.source.location}, row {row.place}"
    )
    for name, path in paths.items():
        stamp = None
        try:
            if storage.is_url(path):
                stamp, most = fetch.STAMP, limit if own_limit else limits.DOWNLOAD_MB << 20
                loaded.files[name] = fetch.download(
                    path, most, allow_private=job.source.allow_private_hosts
                )
            elif loaded.tile_size and (raster := Raster.open(path)):
                loaded.rasters[name], stamp = raster, raster.stamp
            else:
                loaded.files[name], stamp = storage.at(path).read(path, limit)
        except Reject as reject:
            loaded.problem = loaded.problem or Reject(reject.reason, reject.detail)
        except storage.Unreadable as error:
            loaded.problem = loaded.problem or Reject("unreadable_member", _said(error, path, name))
        except (storage.Missing, storage.MissingOrDenied) as error:
            detail = f"{_said(error, path, name)}. Check the path."
            detail = detail if name else "The path is empty. Fill it in."
            loaded.problem = loaded.problem or Reject("missing_file", detail)
        except storage.TooLarge as error:
            stamp = storage.at(path).stamp(path)
            detail = f"{_said(error, path, name)}. Raise the limit with --max-file-mb."
            loaded.problem = Reject("too_large", detail)
        loaded.stamps.append(stamp)
    if (column := job.recipe.source.sha256) and paths and not loaded.problem:
        stated, found = fill(column, row), _sha256(loaded, next(iter(paths)))
        if stated.lower() != found:
            detail = f"The file's SHA-256 is {found}, and the row says {stated!r}. Has it changed?"
            loaded.problem = Reject("wrong_sha256", detail)
    return loaded


def _said(error: Exception, path: str, name: str) -> str:
    """Returns a store's message with the file named as its row names it."""
    return str(error.args[0]).replace(path, public_name(name))


def _sha256(loaded: LoadedRow, name: str) -> str:
    if name in loaded.files:
        return hashlib.sha256(loaded.files[name]).hexdigest()
    return loaded.rasters[name].sha256()


def current_stamps(job: Job, row: Row) -> list[str | None]:
    """What `load_row` would report now, without reading the files."""
    with contextlib.suppress(Reject):
        return stamps_of(job.paths(row))
    return []


def stamps_of(paths: dict[str, str]) -> list[str | None]:
    return [fetch.STAMP if storage.is_url(path) else _stamp(path) for path in paths.values()]


def _stamp(path: str) -> str | None:
    try:
        return storage.at(path).stamp(path)
    except storage.MissingOrDenied:
        return None


def encode_row(job: Job, loaded: LoadedRow) -> EncodedRow:
    """Every job, and every pipeline of a user's own, turns its rows into samples here."""
    row = loaded.row
    try:
        if loaded.problem:
            raise loaded.problem
        if loaded.stored:
            _renumber(job, loaded)
        samples = with_enough_memory(lambda: to_samples(job.recipe.features, loaded), loaded)
        if not samples:
            raise Filtered("no_samples", "The row gives no sample.")
        if max(map(size_of, samples)) * (job.recipe.shards.batch or 1) > limits.RECORD_BYTES:
            raise Reject("too_large", "The record would pass protobuf's 2 GB. Make it smaller.")
    except Reject as reject:
        left_out = [remark for remark in loaded.remarks if remark == TILE_LEFT_OUT]
        return EncodedRow(row, [], [job.listed(row, reject)], loaded.stamps, left_out)
    finally:
        loaded.forget_pixels()
    listed = [
        ListedRow.on(row, "adjusted", reason, job.public_text(detail, row))
        for reason, detail in loaded.adjustments
    ]
    copied = bool(loaded.kept or (loaded.stored and not loaded.shapes))
    return EncodedRow(row, samples, listed, loaded.stamps, loaded.remarks, copied)


def _renumber(job: Job, loaded: LoadedRow) -> None:
    """A record's labels get the numbers that their names have in this job."""
    features, stored, numbers = job.recipe.features, loaded.stored, loaded.vocabulary.numbers
    labels = dict(
        zip(
            dict.fromkeys(features.label_numbers(stored)),
            dict.fromkeys(loaded.row.labels),
            strict=False,
        )
    )
    renamed = any(not is_integer(name) for name in loaded.vocabulary.aliases)
    one_hot = job.vocabulary and any(
        spec.meaning == "one-hot label" for spec in features.schema.values()
    )
    if renamed or one_hot or any(numbers.get(name, n) != n for n, name in labels.items()):
        for key, feature in features.having(Renumbered).items():
            stored |= feature.renumber(key, loaded, labels)
    for key in features.having(HasVocabulary):
        stored |= features[key].encode(key, loaded, None)


def with_enough_memory(work: Callable[[], T], loaded: LoadedRow) -> T:
    """A file is damaged only if it also fails alone, with the memory that it needs to be had."""
    with contextlib.suppress(MemoryError):
        try:
            return work()
        except Reject as reject:
            if reject.reason != "undecodable":
                raise
    loaded.forget_pixels()
    loaded.adjustments.clear()
    loaded.remarks.clear()
    loaded.file_remarks.clear()
    admission.release(ticket := admission.current())
    ticket.alone = True
    try:
        return work()
    except Reject as reject:
        failure = Reject(reject.reason, reject.detail)  # Without the frames that hold pixels.
    loaded.forget_pixels()
    admission.require_memory(ticket.held)
    raise failure


def to_samples(features: Features, loaded: LoadedRow) -> list[Fields]:
    if not features.tiling:
        return _samples(features, loaded, 0)
    key, row = features.in_role("picture")[0], loaded.row
    loaded.extent, whole = features.having(Tiled)[key].extent(key, loaded)
    samples, left_out = list[Fields](), list[Filtered]()
    for loaded.tile in features.tiling[1].regions(whole, slice(row.first_tile, row.end_tile)):
        try:
            samples += _samples(features, loaded, len(samples))
        except Filtered as filtered:
            if filtered.reason not in (_EMPTY, own_step.REASON):
                raise
            left_out.append(Filtered(filtered.reason, filtered.detail))
    loaded.adjustments[:] = dict.fromkeys(loaded.adjustments)
    loaded.file_remarks[:] = dict.fromkeys(loaded.file_remarks)
    boxes = [remark for remark in loaded.remarks if remark == "box"]
    once = [
        r
        for r in dict.fromkeys(loaded.remarks)
        if r != "box" and (not row.first_tile or r.startswith("mask "))
    ]
    loaded.remarks[:] = [*boxes, *once, *[TILE_LEFT_OUT] * len(left_out)]
    if left_out and not samples:
        raise left_out[0]
    if left_out:
        loaded.adjustments.append(TILES_LEFT_OUT)
    return samples


def _is_empty(features: Features, loaded: LoadedRow, geometry: Geometry | None) -> bool:
    """Boxes and masks decide, where there are any."""
    able = features.having(MayBeEmpty)
    judges = [key for key in able if features[key].role != "picture"] or able
    return all(able[key].is_empty(key, loaded, geometry) for key in judges)


def _samples(features: Features, loaded: LoadedRow, before: int) -> list[Fields]:
    """A sample for each geometry. An image follows its own, and the rest the first image's."""
    samples, key = [], ""
    try:
        plans = {}
        for key, image in features.having(Geometric).items():
            plans[key] = image.plan(key, loaded)
        loaded.shapes = [(*one.size, one.orientation) for one in loaded.pictures.values()]
        for at, geometries in enumerate(zip(*plans.values(), strict=True) if plans else [()]):
            own = dict(zip(plans, geometries, strict=True))
            fields = dict(loaded.kept[before + at] if loaded.kept else loaded.stored)
            first = next(filter(None, geometries), None)
            if (
                features.tiling
                and features.tiling[1].skip_empty
                and not loaded.kept
                and _is_empty(features, loaded, first)
            ):
                raise Filtered(_EMPTY, "All of its tiles are empty.")
            for key, feature in features.pictures_first:
                geometry = own.get(key, first)
                if key in features.from_files and not loaded.stored:
                    if not loaded.kept:
                        known = len(loaded.remarks)
                        fields |= feature.encode(key, loaded, geometry)
                        loaded.file_remarks += loaded.remarks[known:]
                elif not loaded.stored:
                    fields |= feature.encode(key, loaded, geometry)
                elif geometry and (transcoded := features.having(Transcoded).get(key)):
                    fields |= transcoded.transcode(key, loaded, geometry)
                elif isinstance(feature, ImageFeature):
                    fields |= feature.without_metadata(key, fields)
            samples.append(fields)
    except BadRecord as error:
        raise Reject(error.kind, f"{key}: {error}.") from error
    return samples
