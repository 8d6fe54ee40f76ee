"""Cuts records, and the rows that they came from, down to fingerprints that can be compared."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.checking.matching import SOME_TILES, Fingerprint
from shardwright.checking.shards import Checker
from shardwright.checking.side_files import listed_rows
from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import encode_row, units_left_out, units_lost
from shardwright.errors import BadRecord, UsageError
from shardwright.features import own_step
from shardwright.features.base import LoadedRow
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job, Output
from shardwright.manifest.rows import RowIssue
from shardwright.planning.status import Status
from shardwright.planning.tasks import IssueBatch, Task
from shardwright.recipe.model import Recipe, from_table
from shardwright.sources import reviews
from shardwright.sources.recognition import recognise
from shardwright.sources.table import Source
from shardwright.web import urls
from shardwright.workspace import locations
from shardwright.workspace.finished import has_ids, with_ids
from shardwright.workspace.folder import Workspace
from shardwright.workspace.settings import NOT_RECORDED, Settings

_LIMIT = Status.LIMIT.reason
_ByKey = tuple[tuple[str, bytes], ...]


def job_of(dataset: StoredDataset, given: Source) -> Job:
    """Returns the job that made a dataset. `given` has a location only if the source has moved."""
    if dataset.metadata is None:
        raise UsageError("--against-sources needs a dataset folder, which knows its recipe.")
    settings = None if given.location else Workspace(Output(dataset.target)).state()
    if not (given.location or (settings and settings.source != NOT_RECORDED)):
        raise UsageError(f"{dataset.target} does not say where its source is. Pass --source.")
    if settings:
        source = _recorded_source(dataset.target, settings, given)
    else:
        source = dataclasses.replace(given, location=storage.absolute(given.location))
    recipe = from_table(locations.restore_templates(dataset.metadata.recipe_table), Recipe)
    # Rows that these left out are listed, and are not chosen again.
    recipe = recipe.replace(source=recipe.source.replace(duplicates="keep", max_per_label=None))
    source = source.read_as(recipe.source.text_encoding)
    vocabulary = dataset.vocabulary if dataset.vocabulary.numbers else None
    layout = recognise(source, recipe)
    if layout != "folders":  # The conversion has accepted the files that it leaves unexplained.
        recipe = recipe.replace(source=recipe.source.replace(layout=layout))
    job = Job(source, layout, "", recipe, vocabulary)
    if reviews.FILE_NAME in dataset.metadata.files:
        remembered = reviews.remembered_in(dataset.target)
        job = dataclasses.replace(job, review=reviews.Review(remembered=remembered))
    root = storage.absolute(given.image_root or source.earlier_root or job.open().root)
    return dataclasses.replace(job, root=root).with_resources(
        source_bytes=200_000,
        slow_files=storage.at(root).slow,
        plain_files=storage.is_plain_file(f"{root}/file"),
    )


def _recorded_source(output: str, settings: Settings, given: Source) -> Source:
    found = [locations.find(one, output) for one in (settings.source, *settings.other_sources)]
    if None in found:
        raise UsageError(f"{output} has a source that is not on this machine. Pass --source.")
    root = locations.find(settings.image_root, output)
    if not given.image_root and (root is None or urls.is_masked(root)):
        raise UsageError(
            f"{output} does not store where its images are, since that is private. "
            "Pass the --image-root that it was converted with."
        )
    location, *others = filter(None, found)
    return dataclasses.replace(given, location=location, earlier_root=root, others=tuple(others))


def of_records(checker: Checker, shard: StoredShard) -> Iterator[Fingerprint]:
    samples = enumerate(with_ids(checker.dataset, shard))
    work = functools.partial(_of_record, checker, shard, checker.dataset.shards.index(shard) << 32)
    try:
        yield from checker.executor().map_items(work, samples, shard.sample_bytes)
    except (BadRecord, storage.Missing):
        return  # The shard's own check reports it, and its rows will show as missing.


def _of_record(
    checker: Checker, shard: StoredShard, start: int, item: tuple[int, tuple[str, Fields]]
) -> Fingerprint:
    dataset, (number, (name, fields)) = checker.dataset, item
    dataset.features.check_schema(fields)
    where, split = f"record {number // (dataset.batch or 1)}", _split(dataset, shard.split)
    summary = _summary(dataset, fields)
    return Fingerprint("record", name, shard.name, start + number, where, split, *summary)


def of_rows(dataset: StoredDataset, job: Job, task: Task) -> Iterator[Fingerprint]:
    if isinstance(task, IssueBatch):
        return (_of_issue(job, issue) for issue in task.issues if issue.reason != _LIMIT)
    by_row = for_each_row(job, task.rows(), functools.partial(_of_row, dataset), task.vocabulary)
    return itertools.chain.from_iterable(by_row)


def _of_row(dataset: StoredDataset, job: Job, loaded: LoadedRow) -> list[Fingerprint]:
    container, row = CONTAINERS[job.recipe.shards.format], loaded.row
    encoded, found = encode_row(job, loaded), []
    for sample in encoded.samples:
        fields = container.parse(container.serialize(sample.items()))  # Floats become 32-bit.
        name, where = dataset.id_of(fields) if has_ids(dataset) else row.id, f"row {row.place}"
        split, summary = _split(dataset, row.split), _summary(dataset, fields)
        found.append(
            Fingerprint("row", name or "", job.source.location, row.index, where, split, *summary)
        )
    if found or (row.is_partial and encoded.issues[0].kind == "filtered"):
        return found
    return [_of_issue(job, encoded.issues[0])]


def _of_issue(job: Job, issue: RowIssue) -> Fingerprint:
    """Returns the fingerprint of a row that gives no record now."""
    file, where = job.source.location, f"row {issue.row}"
    return Fingerprint("row", issue.id, file, issue.index, where, problem=issue.detail)


def of_lists(dataset: StoredDataset) -> Iterator[Fingerprint]:
    """Yields the rows that the conversion says it left out."""
    features = dataset.features
    for name in ("rejected.csv", "filtered.csv"):
        for line in listed_rows(dataset.target, name):
            reason = line.get("reason")
            if reason != _LIMIT:  # Only a few such rows are listed.
                problem = SOME_TILES if features.splitter and reason == own_step.REASON else reason
                yield Fingerprint("listed", line.get("id", ""), problem=problem)
    unknowable = {units_lost(features)}
    if any(image.transform for image in features.having(ImageFeature).values()):
        unknowable.add(units_left_out(features)[0])
    for line in listed_rows(dataset.target, "adjusted.csv") if features.splitter else ():
        if line.get("reason") in unknowable:
            yield Fingerprint("listed", line.get("id", ""), problem=SOME_TILES)


def _split(dataset: StoredDataset, split: str) -> str:
    """Splits that were kept from a base cannot be made again from the source."""
    return "" if dataset.metadata and dataset.metadata.kept_splits else split


def _summary(dataset: StoredDataset, fields: Fields) -> tuple[tuple[str, ...], _ByKey, _ByKey]:
    assert dataset.metadata
    # Keys that a user's own step added are not in the recipe, and no row gives them.
    features = dataset.features
    keys = [key for key, _ in features.present(fields) if key in dataset.metadata.recipe.features]
    # A check never runs the user's code, so it cannot know the pixels that came of it.
    unknown = [key for key, image in features.having(ImageFeature).items() if image.transform]
    digests = {}
    for key in (key for key in keys if key not in unknown):
        own = [(name, fields[name]) for name in features.schemas[key] if name in fields]
        digests[key] = hashlib.sha256(example.serialize(own)).digest()[:8]
    thumbnails = {
        key: f.thumbnail(key, fields)
        for key, f in features.having(ImageFeature).items()
        if key not in unknown
    }
    return tuple(dataset.label_names(fields)), tuple(digests.items()), tuple(thumbnails.items())
