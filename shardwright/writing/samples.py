"""One row to its samples: load its files, plan the geometry, and let each feature encode."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Fields, size_of
from shardwright.errors import BadRecord, Filtered, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.protocols import Geometric, Transcoded
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.runtime import limits, parallel

T = TypeVar("T")

_PREFETCH_BYTES = 64 << 20


@dataclass
class EncodedRow:
    row: Row
    samples: list[Fields]
    """Where there is none, `listed` says why."""
    listed: list[ListedRow]
    stamps: list[str | None]


def load_row(job: Job, row: Row, vocabulary: Vocabulary) -> LoadedRow:
    """A missing file is the row's fault. A failing disk or service is not, and raises."""
    loaded, limit = LoadedRow(row, {}, vocabulary, row.problem), job.recipe.source.max_file_mb << 20
    if row.record and not row.problem:
        loaded.stored = CONTAINERS[row.record.format].find(row.record)
    try:
        paths = {} if row.problem else job.paths(row)
    except Reject as reject:
        paths, loaded.problem = {}, reject
    for name, path in paths.items():
        stamp = None
        try:
            loaded.files[name], stamp = storage.at(path).read(path, limit)
        except storage.Missing as error:
            detail = f"{error}. Check the path." if name else "The path is empty. Fill it in."
            loaded.problem = loaded.problem or Reject("missing_file", detail)
        except storage.TooLarge as error:
            stamp = storage.at(path).stamp(path)
            loaded.problem = Reject("too_large", f"{error}. Raise the limit with --max-file-mb.")
        loaded.stamps.append(stamp)
    return loaded


def current_stamps(job: Job, row: Row) -> list[str | None]:
    """What `load_row` would report now, without reading the files."""
    with contextlib.suppress(Reject):
        return [storage.at(path).stamp(path) for path in job.paths(row).values()]
    return []


def encode_row(job: Job, loaded: LoadedRow) -> EncodedRow:
    """Every job, and every pipeline of a user's own, turns its rows into samples here."""
    row = loaded.row
    try:
        if loaded.problem:
            raise loaded.problem
        samples = to_samples(job.recipe.features, loaded)
        if not samples:
            raise Filtered("no_samples", "The row gives no sample.")
        if max(map(size_of, samples)) * (job.recipe.shards.batch or 1) > limits.RECORD_BYTES:
            raise Reject("too_large", "The record would pass protobuf's 2 GB. Make it smaller.")
    except Reject as reject:
        return EncodedRow(row, [], [ListedRow.of(row, reject)], loaded.stamps)
    finally:
        loaded.pictures.clear()
    listed = [ListedRow.on(row, "adjusted", *adjustment) for adjustment in loaded.adjustments]
    return EncodedRow(row, samples, listed, loaded.stamps)


def to_samples(features: Features, loaded: LoadedRow) -> list[Fields]:
    """A sample for each geometry. An image follows its own, and the rest the first image's."""
    samples, key = [], ""
    try:
        plans = {}
        for key, image in features.having(Geometric).items():
            plans[key] = image.plan(key, loaded)
        for geometries in zip(*plans.values(), strict=True) if plans else [()]:
            own, fields = dict(zip(plans, geometries, strict=True)), dict(loaded.stored)
            first = next(filter(None, geometries), None)
            for key, feature in features.pictures_first:
                geometry = own.get(key, first)
                if not loaded.stored:
                    fields |= feature.encode(key, loaded, geometry)
                elif geometry and (transcoded := features.having(Transcoded).get(key)):
                    fields |= transcoded.transcode(key, loaded, geometry)
            samples.append(fields)
    except BadRecord as error:
        raise Reject(error.kind, f"{key}: {error}.") from error
    return samples


def for_each_row(
    job: Job, rows: Iterable[Row], vocabulary: Vocabulary, work: Callable[[Job, LoadedRow], T]
) -> Iterator[T]:
    """Loads rows and works on them on all cores. Results come in order, and few at a time."""
    size = max(job.source_bytes, job.sample_bytes)
    if not job.slow_files:
        return parallel.compute(
            lambda row: work(job, load_row(job, row, vocabulary)), rows, job.workers, size
        )
    window = max(4, min(parallel.CONCURRENT_READS, _PREFETCH_BYTES // max(job.source_bytes, 1)))
    loaded = parallel.fetch(lambda row: load_row(job, row, vocabulary), rows, window)
    return parallel.compute(lambda one: work(job, one), loaded, job.workers, size)
