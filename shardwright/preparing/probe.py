"""Tries a job's first rows, so that a mistake fails in seconds and sizes are known."""

import contextlib
import dataclasses
import itertools
import statistics

import msgspec

from shardwright import storage
from shardwright.containers.fields import size_of
from shardwright.encoding.downloads import is_download
from shardwright.encoding.load import current_etags, load_row
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import encode_row
from shardwright.errors import Reject, UsageError
from shardwright.features.array import ArrayFeature
from shardwright.features.base import Feature, LoadedRow
from shardwright.features.image import ImageFeature
from shardwright.features.tiles import TileFeature
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.blocks import count_units
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits, parallel
from shardwright.sources import files

_ROWS_TRIED = 5
_WEB_BYTES = 600_000


def try_rows(job: Job, head: list[Row]) -> tuple[Job, str | None]:
    """Returns the job with what the rows showed, and a message if none of their files exists."""
    if any(is_download(job, row) for row in head):
        return _for_the_web(job, head), None
    probes = _probes(job, head)
    return (_after_probes(job, probes), None) if probes else (job, _not_found(job, head))


def has_no_url(job: Job, row: Row) -> bool:
    """True if none of a row's files is a download. What a server answers must not decide a job."""
    with contextlib.suppress(Reject):
        return not any(map(storage.is_url, job.paths(row).values()))
    return False


def check_record_size(recipe: Recipe, sample_bytes: int) -> None:
    declared = sum(spec.joined for spec in recipe.features.schema.values())
    size, batch = max(sample_bytes, declared), recipe.shards.batch or 1
    if size * batch > limits.RECORD_BYTES:
        raise UsageError(
            f"A record of {batch:,} samples would take {size * batch / 1e9:.1f} GB, past "
            f"protobuf's limit of 2 GB. Use --batch {limits.RECORD_BYTES // (size + 1000)} or less."
        )


def _for_the_web(job: Job, head: list[Row]) -> Job:
    """Assumes the sizes of downloads, since what a server answers must not decide the shards."""
    features = job.recipe.features
    if features.having(ArrayFeature):
        probes = _probes(job, head)  # Arrays have no usual size.
        return (_after_probes(job, probes) if probes else job).with_resources(slow_files=True)
    size = sum(image.usual_bytes() for image in features.having(ImageFeature).values())
    return dataclasses.replace(job, sample_bytes=size).with_resources(
        source_bytes=_WEB_BYTES, slow_files=True, from_web=True
    )


def _probes(job: Job, head: list[Row]) -> list[LoadedRow]:
    """Returns the first few rows that have any file and, if each lacks one, a complete row."""
    valid = [row for row in head if not row.problem]
    names = {name for row in valid for name in row.labels}
    vocabulary = Vocabulary.of(dict.fromkeys(names, 0))
    loaded = (load_row(job, row, vocabulary) for row in valid)
    found = (one for one in loaded if not one.etags or any(one.etags))
    probes = list(itertools.islice(found, _ROWS_TRIED))
    if probes and not any(all(probe.etags) for probe in probes):
        etags = parallel.fetch(lambda row: current_etags(job, row), valid)
        whole = (row for row, held in zip(valid, etags, strict=True) if held and all(held))
        probes += (load_row(job, row, vocabulary) for row in itertools.islice(whole, 1))
    return probes


def _not_found(job: Job, head: list[Row]) -> str:
    row = next((row for row in head if not row.problem), head[0])
    if row.problem:
        return f"{job.source.location}: no row is usable. Row {row.place}: {row.problem.detail}"
    written, path = next(iter(job.paths(row).items()))
    nearby = (f"{job.root}/{name}" for name in files.subfolders(job.root)[:20])
    holder = next((f for f in nearby if storage.exists(storage.join(f, written))), None)
    remedy = f"Try --image-root {holder}" if holder else (
        f"Relative paths start at {job.root}. Set another folder with --image-root, or give "
        "--image a template with the right subfolder and suffix, such as 'train/{id}.jpg'."
    )  # fmt: skip
    return (
        f"{job.source.location}: none of the files in the first {len(head)} row(s) exists. For "
        f"row {row.place} the path tried was {path}. {remedy}"
    )


def _after_probes(job: Job, probes: list[LoadedRow]) -> Job:
    if not job.transcodes:
        features = job.recipe.features.changed(Feature, lambda _, f: f.infer(probes))
        job = dataclasses.replace(job, recipe=job.recipe.replace(features=features))
    unbatched = job.recipe.replace(shards=job.recipe.shards.replace(batch=None))
    probe_job = dataclasses.replace(job, recipe=unbatched)
    for probe in probes:
        if all(map(probe.has, job.paths(probe.row))):
            probe.problem = None  # What it lacked was optional.
    if job.recipe.features.splitter:
        return _with_sizes(job, probes, *_unit_sizes(probe_job, probes))
    read = [sum(map(len, probe.files.values())) + size_of(probe.stored) for probe in probes]
    probe_job = probe_job.with_resources(source_bytes=max(read))  # Large files get a worker each.
    results = for_each_row(probe_job, probes, encode_row, probes[0].vocabulary)
    sizes = [sum(map(size_of, result.samples)) for result in results if result.samples]
    return _with_sizes(job, probes, sizes or read, read)


def _unit_sizes(job: Job, probes: list[LoadedRow]) -> tuple[list[int], list[int]]:
    """Returns the sizes of some samples, and the memory that each row's range of them takes.

    The samples come from the middle, since a picture's corners are often blank.
    """
    features, held = job.recipe.features, []
    for probe in probes:
        count = count_units(job, probe.row, only_first=True)
        first = max(0, count.total // 2 - 2)
        probe.row = msgspec.structs.replace(
            probe.row, first_unit=first, end_unit=first + 4, unit_count=count
        )
        held.append((sum(map(len, probe.files.values())), count.together))
    with_empty = features.changed(TileFeature, lambda _, tiles: tiles.replace(skip_empty=False))
    job = dataclasses.replace(job, recipe=job.recipe.replace(features=with_empty))
    results = for_each_row(
        job.with_resources(source_bytes=1 << 20), probes, encode_row, probes[0].vocabulary
    )
    sizes = [size_of(sample) for result in results for sample in result.samples]
    sizes = sizes or [features.tiles.size**2 if features.tiles else 1 << 16]
    return sizes, [read + together * max(sizes) for read, together in held]


def _with_sizes(job: Job, probes: list[LoadedRow], sizes: list[int], read: list[int]) -> Job:
    sample_bytes = round(statistics.mean(sizes))
    check_record_size(job.recipe, sample_bytes)
    paths = [job.root, *job.paths(probes[0].row).values()]
    return dataclasses.replace(job, sample_bytes=sample_bytes).with_resources(
        source_bytes=round(statistics.mean(read)),
        slow_files=any(storage.at(path).slow for path in paths),
    )
