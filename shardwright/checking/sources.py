"""Cuts records, and the rows that they came from, down to fingerprints that can be compared."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.checking.matching import SOME_TILES, Fingerprint
from shardwright.checking.side_files import listed_rows
from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, UsageError
from shardwright.features import own_step
from shardwright.features.base import LoadedRow
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Lossy
from shardwright.manifest.rows import ListedRow, Row
from shardwright.planning.fates import LIMIT
from shardwright.planning.job import Job, Output
from shardwright.planning.plan import Shard
from shardwright.recipe.model import Recipe, from_table
from shardwright.runtime import parallel
from shardwright.sources.recognition import recognise
from shardwright.sources.table import Source
from shardwright.web import urls
from shardwright.writing import locations
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import TILES_LEFT_OUT, encode_row
from shardwright.writing.settings import NOT_RECORDED, Settings
from shardwright.writing.totals import TILES_LOST
from shardwright.writing.versions import has_ids, with_ids
from shardwright.writing.workspace import Workspace

_ByKey = tuple[tuple[str, bytes], ...]


def job_of(dataset: StoredDataset, given: Source) -> Job:
    """The conversion that made a dataset. `given` has a location only if the source has moved."""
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
    vocabulary = dataset.vocabulary if dataset.vocabulary.numbers else None
    job = Job(source, recognise(source, recipe), "", recipe, vocabulary, source_bytes=200_000)
    root = storage.absolute(given.image_root or source.earlier_root or job.open().root)
    return dataclasses.replace(job, root=root, slow_files=storage.at(root).slow)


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


def of_records(
    dataset: StoredDataset, shard: StoredShard, workers: int | None
) -> Iterator[Fingerprint]:
    def fingerprint(item: tuple[int, tuple[str, Fields]]) -> Fingerprint:
        number, (name, fields) = item
        dataset.features.check_schema(fields)
        where = f"record {number // (dataset.batch or 1)}"
        summary = _summary(dataset, fields)
        return Fingerprint(
            "record",
            name,
            shard.name,
            start + number,
            where,
            _split(dataset, shard.split),
            *summary,
        )

    start = dataset.shards.index(shard) << 32
    try:
        yield from parallel.compute(fingerprint, enumerate(with_ids(dataset, shard)), workers)
    except (BadRecord, storage.Missing):
        return  # The shard's own check reports it, and its rows will show as missing.


def of_rows(dataset: StoredDataset, job: Job, shard: Shard) -> Iterator[Fingerprint]:
    container, file = CONTAINERS[job.recipe.shards.format], job.source.location

    def fingerprint(row: Row, sample: Fields) -> Fingerprint:
        fields = container.parse(container.serialize(sample.items()))  # Floats become 32-bit.
        name, where = dataset.id_of(fields) if has_ids(dataset) else row.id, f"row {row.place}"
        summary = _summary(dataset, fields)
        return Fingerprint(
            "row", name or "", file, row.index, where, _split(dataset, row.split), *summary
        )

    def fingerprints(job: Job, loaded: LoadedRow) -> list[Fingerprint]:
        encoded = encode_row(job, loaded)
        found = [fingerprint(loaded.row, sample) for sample in encoded.samples]
        is_spare = loaded.row.is_cut and encoded.listed[:1] and encoded.listed[0].kind == "filtered"
        return found if found or is_spare else [of_listed(job, encoded.listed[0])]

    by_row = for_each_row(job, shard.rows.values(), shard.vocabulary, fingerprints)
    return itertools.chain.from_iterable(by_row)


def of_listed(job: Job, line: ListedRow) -> Fingerprint:
    """A row of the source that gives no record now."""
    where = f"row {line.row}"
    return Fingerprint("row", line.id, job.source.location, line.index, where, problem=line.detail)


def of_lists(dataset: StoredDataset) -> Iterator[Fingerprint]:
    """The rows that the conversion says it left out."""
    for name in ("rejected.csv", "filtered.csv"):
        for line in listed_rows(dataset.target, name):
            if line.get("reason") == LIMIT:  # Only a few such rows are listed.
                continue
            is_skipped = dataset.features.tiling and line.get("reason") == own_step.REASON
            yield Fingerprint(
                "listed",
                line.get("id", ""),
                problem=SOME_TILES if is_skipped else line.get("reason"),
            )
    has_code = any(image.transform for image in dataset.features.having(ImageFeature).values())
    for line in listed_rows(dataset.target, "adjusted.csv") if dataset.features.tiling else ():
        if line.get("reason") == TILES_LOST or (
            has_code and line.get("reason") == TILES_LEFT_OUT[0]
        ):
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
        for key, f in features.having(Lossy).items()
        if key not in unknown
    }
    return tuple(dataset.label_names(fields)), tuple(digests.items()), tuple(thumbnails.items())
