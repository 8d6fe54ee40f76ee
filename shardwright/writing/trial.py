"""Tries a job's first rows, so that a mistake fails in seconds and sizes are known."""

import dataclasses
import itertools
import statistics

import msgspec

from shardwright import storage
from shardwright.containers.fields import size_of
from shardwright.errors import UsageError
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.protocols import Geometric, Inferred, Measured
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.planning.tiling import count as tiling_count
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits, parallel
from shardwright.sources import files
from shardwright.writing import downloads
from shardwright.writing.pool import for_each_loaded
from shardwright.writing.samples import current_stamps, encode_row, load_row

_ROWS_TRIED = 5
_WEB_BYTES = 600_000


def try_rows(job: Job, head: list[Row]) -> tuple[Job, str | None]:
    """The job with what the rows showed, and a message if none of their files exists."""
    if downloads.has_urls(job, head):
        return _for_the_web(job, head), None
    trials = _trials(job, head)
    return (_after_trials(job, trials), None) if trials else (job, _not_found(job, head))


def check_record_size(recipe: Recipe, sample_bytes: int) -> None:
    declared = sum(spec.joined for spec in recipe.features.schema.values())
    size, batch = max(sample_bytes, declared), recipe.shards.batch or 1
    if size * batch > limits.RECORD_BYTES:
        raise UsageError(
            f"A record of {batch:,} samples would take {size * batch / 1e9:.1f} GB, past "
            f"protobuf's limit of 2 GB. Use --batch {limits.RECORD_BYTES // (size + 1000)} or less."
        )


def _for_the_web(job: Job, head: list[Row]) -> Job:
    """What a server answers today must not decide the shards, so sizes are assumed."""
    features = job.recipe.features
    if (
        features.having(Inferred).keys() & features.having(Measured).keys()
    ):  # Arrays have no usual size.
        trials = _trials(job, head)
        return dataclasses.replace(_after_trials(job, trials) if trials else job, slow_files=True)
    images = features.having(Geometric).values()
    size = sum(getattr(image, "usual_bytes", _WEB_BYTES) for image in images)
    return dataclasses.replace(
        job, sample_bytes=size, source_bytes=_WEB_BYTES, slow_files=True, from_web=True
    )


def _trials(job: Job, head: list[Row]) -> list[LoadedRow]:
    """The first few rows that have any file. If all lack one, also a row that lacks none."""
    sound = [row for row in head if not row.problem]
    names = {name for row in sound for name in row.labels}
    vocabulary = Vocabulary.of(dict.fromkeys(names, 0))
    loaded = (load_row(job, row, vocabulary) for row in sound)
    found = (one for one in loaded if not one.stamps or any(one.stamps))
    trials = list(itertools.islice(found, _ROWS_TRIED))
    if trials and not any(all(trial.stamps) for trial in trials):
        stamps = parallel.fetch(lambda row: current_stamps(job, row), sound)
        whole = (row for row, held in zip(sound, stamps, strict=True) if held and all(held))
        trials += (load_row(job, row, vocabulary) for row in itertools.islice(whole, 1))
    return trials


def _not_found(job: Job, head: list[Row]) -> str:
    row = next((row for row in head if not row.problem), head[0])
    if row.problem:
        return f"{job.source.location}: no row is usable. Row {row.place}: {row.problem.detail}"
    written, path = next(iter(job.paths(row).items()))
    nearby = (f"{job.root}/{name}" for name in files.subfolders(job.root)[:20])
    holder = next((f for f in nearby if storage.exists(storage.join(f, written))), None)
    remedy = f"Try --image-root {holder}" if holder else (
        "Set the images' folder with --image-root, or give a template such as --image '{id}.jpg'."
    )  # fmt: skip
    return (
        f"{job.source.location}: no file of the first {len(head)} row(s) exists. "
        f"For row {row.place} the path tried was {path}. {remedy}"
    )


def _after_trials(job: Job, trials: list[LoadedRow]) -> Job:
    if not job.transcodes:
        features = job.recipe.features.changed(Inferred, lambda _, f: f.infer(trials))
        job = dataclasses.replace(job, recipe=job.recipe.replace(features=features))
    unbatched = job.recipe.replace(shards=job.recipe.shards.replace(batch=None))
    trial_job = dataclasses.replace(job, recipe=unbatched)
    for trial in trials:
        if all(map(trial.has, job.paths(trial.row))):
            trial.problem = None  # What it lacked was optional.
    if job.recipe.features.tiling:
        return _with_sizes(job, trials, *_tile_sizes(trial_job, trials))
    results = for_each_loaded(trial_job, trials, encode_row)
    sizes = [sum(map(size_of, result.samples)) for result in results if result.samples]
    read = [sum(map(len, trial.files.values())) + size_of(trial.stored) for trial in trials]
    return _with_sizes(job, trials, sizes or read, read)


def _tile_sizes(job: Job, trials: list[LoadedRow]) -> tuple[list[int], list[int]]:
    """Of tiles in the middle, since corners are often blank, and of what a run of them holds."""
    tiling, held = job.recipe.features.tiling, []
    assert tiling
    full = Features({**job.recipe.features, tiling[0]: tiling[1].replace(skip_empty=False)})
    for trial in trials:
        total, run = tiling_count(job, trial.row)
        first = max(0, total // 2 - 2)
        trial.row = msgspec.structs.replace(trial.row, first_tile=first, end_tile=first + 4)
        held.append((sum(map(len, trial.files.values())), run))
    job = dataclasses.replace(job, recipe=job.recipe.replace(features=full), source_bytes=1 << 20)
    sizes = [
        size_of(one)
        for result in for_each_loaded(job, trials, encode_row)
        for one in result.samples
    ] or [tiling[1].size ** 2]
    return sizes, [read + run * max(sizes) for read, run in held]


def _with_sizes(job: Job, trials: list[LoadedRow], sizes: list[int], read: list[int]) -> Job:
    sample_bytes = round(statistics.mean(sizes))
    check_record_size(job.recipe, sample_bytes)
    paths = [job.root, *job.paths(trials[0].row).values()]
    return dataclasses.replace(
        job,
        sample_bytes=sample_bytes,
        source_bytes=round(statistics.mean(read)),
        slow_files=any(storage.at(path).slow for path in paths),
    )
