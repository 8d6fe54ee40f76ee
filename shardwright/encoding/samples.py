"""Turns one loaded row into its samples.

First come the keys that need files or pixels: from the cache, or else by decoding. Then the keys
that need only cells are added. Those are made anew in every run, since they cost little.
"""

import contextlib
import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from shardwright.containers.fields import Fields, size_of
from shardwright.encoding import records
from shardwright.errors import BadRecord, Filtered, Reject
from shardwright.features.base import CachedImage, Feature, LoadedRow, Observed
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.splitter import Unit
from shardwright.imaging.geometry import Geometry
from shardwright.job.model import Job
from shardwright.manifest.rows import Row, RowIssue
from shardwright.runtime import limits, memory

T = TypeVar("T")

_WHOLE_FILE = (Unit(0),)


@dataclass(slots=True)
class EncodedRow:
    row: Row
    samples: list[Fields]
    """If there is none, `issues` says why."""
    issues: list[RowIssue]
    etags: list[str | None]
    observed: Observed
    was_decoded: bool = True


class _Sample(NamedTuple):
    """A sample whose cells have yet to be encoded."""

    unit: Unit
    geometries: dict[str, Geometry | None]
    fields: Fields


def encode_row(job: Job, loaded: LoadedRow) -> EncodedRow:
    """Returns the row's samples, or the issue that says why it has none."""
    row, features = loaded.row, job.recipe.features
    try:
        if loaded.problem:
            raise loaded.problem
        if row.carried:
            samples = records.carry(job, loaded)
        elif loaded.stored:
            records.renumber(job, loaded)
            samples = [with_enough_memory(lambda: records.transcode(job, loaded), loaded)]
        else:
            samples = with_enough_memory(lambda: to_samples(features, loaded), loaded)
        if not samples:
            raise Filtered("no_samples", "The row gives no sample.")
        if max(map(size_of, samples)) * (job.recipe.shards.batch or 1) > limits.RECORD_BYTES:
            raise Reject("too_large", "The record would pass protobuf's 2 GB. Make it smaller.")
    except Reject as reject:
        observed = Observed(units_left_out=loaded.observed.units_left_out)
        return EncodedRow(row, [], [job.issue(row, reject)], loaded.etags, observed)
    finally:
        loaded.forget_pixels()
    issues = [
        RowIssue.on(row, "adjusted", reason, job.public_text(detail, row))
        for reason, detail in loaded.adjustments
    ]
    was_decoded = not loaded.cached and bool(loaded.shapes or not loaded.stored)
    return EncodedRow(row, samples, issues, loaded.etags, loaded.observed, was_decoded)


def to_samples(features: Features, loaded: LoadedRow) -> list[Fields]:
    if loaded.cached:
        samples = _from_cache(features, loaded, loaded.cached)
    else:
        samples = _from_files(features, loaded)
    loaded.file_observed = copy.copy(loaded.observed)
    loaded.pictures.clear()
    for unit, geometries, fields in samples:
        loaded.unit, loaded.tile = unit.number, unit.tile
        fields |= _encode(features.from_cells, loaded, geometries)
        if features.bucketed and (geometry := geometries[features.bucketed]):
            loaded.observed.cropped += (geometry.share_cropped,)
    if features.splitter:
        loaded.adjustments += ((units_lost(features), loss) for loss in loaded.observed.losses)
        loaded.adjustments[:] = dict.fromkeys(loaded.adjustments)
        if loaded.observed.units_left_out:
            loaded.adjustments.append(units_left_out(features))
    return [sample.fields for sample in samples]


def units_left_out(features: Features) -> tuple[str, str]:
    """Returns the reason and the detail that list a row of which some units gave no sample."""
    name = features.units_name
    return f"{name}_left_out", f"Some of its {name} were empty, filtered or skipped."


def units_lost(features: Features) -> str:
    """Returns the reason that lists a row of which some units could not be read."""
    return f"{features.units_name}_lost"


def units_of(features: Features, loaded: LoadedRow) -> Iterable[Unit]:
    if not features.splitter:
        return _WHOLE_FILE
    return features.splitter.open(
        features, loaded, slice(loaded.row.first_unit, loaded.row.end_unit)
    )


def _from_files(features: Features, loaded: LoadedRow) -> list[_Sample]:
    splitter, samples, first_skip = features.splitter, [], None
    for unit in units_of(features, loaded):
        try:
            geometries = _plan(features, loaded, unit)
            if splitter and splitter.skips(features, loaded, next(iter(geometries.values()), None)):
                raise Filtered(
                    f"empty_{splitter.units_name}", f"All of its {splitter.units_name} are empty."
                )
            fields = _encode(features.cacheable, loaded, geometries)
            samples.append(
                _Sample(unit._replace(frame=None) if unit.frame else unit, geometries, fields)
            )
        except Filtered as skip:
            if not splitter:
                raise
            first_skip = first_skip or Filtered(skip.reason, skip.detail)
            loaded.observed.units_left_out += 1
    if first_skip and not samples:
        raise first_skip
    return samples


def _from_cache(features: Features, loaded: LoadedRow, cached: CachedImage) -> list[_Sample]:
    loaded.shapes = dict(zip(features.having(ImageFeature), cached.shapes, strict=True))
    splitter, samples = features.splitter, []
    for fields in cached.samples:
        unit = splitter.unit_of(features.splitter_key, fields) if splitter else Unit(0)
        samples.append(_Sample(unit, _plan(features, loaded, unit), dict(fields)))
    loaded.observed = copy.copy(cached.observed)  # It includes what planning has just noted again.
    return samples


def _plan(features: Features, loaded: LoadedRow, unit: Unit) -> dict[str, Geometry | None]:
    """Makes `unit` the one that is being encoded, and returns each image's geometry."""
    loaded.unit, loaded.tile, loaded.frame, loaded.time = unit
    if unit.frame:
        loaded.pictures.clear()
    return {key: image.plan(key, loaded) for key, image in features.having(ImageFeature).items()}


def _encode(
    features: Iterable[tuple[str, Feature]],
    loaded: LoadedRow,
    geometries: dict[str, Geometry | None],
) -> Fields:
    """An image follows its own geometry, and every other feature that of the first image."""
    fields: Fields = {}
    first = next(iter(geometries.values()), None)
    for key, feature in features:
        try:
            fields |= feature.encode(key, loaded, geometries.get(key, first))
        except BadRecord as error:
            raise Reject(error.reason, f"{key}: {error}.") from error
    return fields


def with_enough_memory(work: Callable[[], T], loaded: LoadedRow) -> T:
    """Does the work, and again alone if it fails: codecs report a lack of memory as damage."""
    with contextlib.suppress(MemoryError):
        try:
            return work()
        except Reject as reject:
            if reject.reason != "undecodable":
                raise
    loaded.forget_pixels()
    loaded.adjustments.clear()
    loaded.observed = Observed()
    memory.release(reservation := memory.current())
    reservation.alone = True
    try:
        return work()
    except Reject as reject:
        failure = Reject(reject.reason, reject.detail)  # Without the frames that hold pixels.
    loaded.forget_pixels()
    memory.require_memory(reservation.held)
    raise failure
