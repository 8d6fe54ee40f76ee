"""Matches records with the rows they came from. Each side is cut down to fingerprints first."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardwright import storage
from shardwright.checking.leaks import Findings
from shardwright.checking.report import Problem
from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, UsageError
from shardwright.features.base import LoadedRow
from shardwright.features.protocols import Lossy
from shardwright.manifest.rows import ListedRow, Row
from shardwright.planning.job import Job, Output
from shardwright.planning.plan import Shard, ShardId
from shardwright.runtime import parallel
from shardwright.sources import recognise
from shardwright.sources.table import Source
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import encode_row
from shardwright.writing.settings import NOT_RECORDED
from shardwright.writing.workspace import Workspace

# Another version of a codec moves a thumbnail's values by one or two. Another picture, by tens.
_THUMBNAIL_TOLERANCE = 6


class Fingerprint(NamedTuple):
    is_record: bool
    id: str
    file: str
    where: str
    split: str
    labels: list[str]
    digests: dict[str, bytes]
    thumbnails: dict[str, bytes]
    problem: str | None = None


def job_of(dataset: StoredDataset, given: Source) -> Job:
    """The conversion that made a dataset. `given` has a location only if the source has moved."""
    if dataset.metadata is None:
        raise UsageError("--against-sources needs a dataset folder, which knows its recipe.")
    settings = None if given.location else Workspace(Output(dataset.target)).state()
    if not (given.location or (settings and settings.source != NOT_RECORDED)):
        raise UsageError(f"{dataset.target} does not say where its source is. Pass --source.")
    location = settings.source if settings else storage.absolute(given.location)
    source, recipe = dataclasses.replace(given, location=location), dataset.metadata.recipe
    vocabulary = dataset.vocabulary if dataset.vocabulary.numbers else None
    job = Job(source, recognise(source, recipe), "", recipe, vocabulary, source_bytes=200_000)
    root = storage.absolute(
        given.image_root or (settings.image_root if settings else job.open().root)
    )
    return dataclasses.replace(job, root=root, slow_files=storage.at(root).slow)


def with_ids(dataset: StoredDataset, shard: StoredShard) -> Iterator[tuple[str, Fields]]:
    """Where the records hold no id, the shard's receipt lists them."""
    listed: Iterator[str] = iter(())
    if not _has_ids(dataset):
        siblings = dataset.select(shard.split)
        workspace = Workspace(Output(dataset.target))
        shard_id = ShardId(shard.split, siblings.index(shard), len(siblings))
        state = workspace.state()
        receipt = workspace.receipt(shard_id, state.finished if state else "")
        if receipt is None:
            raise UsageError(f"The records hold no id, and {dataset.target} has lost its receipts.")
        listed = iter(receipt.ids)
    for fields in dataset.samples(shard):
        yield (dataset.id_of(fields) or "") if _has_ids(dataset) else next(listed, ""), fields


def of_records(
    dataset: StoredDataset, shard: StoredShard, workers: int | None
) -> Iterator[Fingerprint]:
    def fingerprint(item: tuple[int, tuple[str, Fields]]) -> Fingerprint:
        number, (name, fields) = item
        dataset.features.check_schema(fields)
        where = f"record {number // (dataset.batch or 1)}"
        return Fingerprint(True, name, shard.name, where, shard.split, *_summary(dataset, fields))

    try:
        yield from parallel.compute(fingerprint, enumerate(with_ids(dataset, shard)), workers)
    except (BadRecord, storage.Missing):
        return  # The shard's own check reports it, and its rows will show as missing.


def of_rows(dataset: StoredDataset, job: Job, shard: Shard) -> Iterator[Fingerprint]:
    container, file = CONTAINERS[job.recipe.shards.format], job.source.location

    def fingerprint(row: Row, sample: Fields) -> Fingerprint:
        fields = container.parse(container.serialize(sample.items()))  # Floats become 32-bit.
        name, where = dataset.id_of(fields) if _has_ids(dataset) else row.id, f"row {row.place}"
        return Fingerprint(False, name or "", file, where, row.split, *_summary(dataset, fields))

    def fingerprints(job: Job, loaded: LoadedRow) -> list[Fingerprint]:
        encoded = encode_row(job, loaded)
        found = [fingerprint(loaded.row, sample) for sample in encoded.samples]
        return found or [of_listed(job, encoded.listed[0])]

    by_row = for_each_row(job, shard.rows.values(), shard.vocabulary, fingerprints)
    return itertools.chain.from_iterable(by_row)


def of_listed(job: Job, line: ListedRow) -> Fingerprint:
    return Fingerprint(
        False, line.id, job.source.location, f"row {line.row}", "", [], {}, {}, line.detail
    )


def compare(bucket: Iterable[Fingerprint], *, splits_given: bool) -> Findings:
    sides: dict[str, tuple[list[Fingerprint], list[Fingerprint]]] = collections.defaultdict(
        lambda: ([], [])
    )
    for one in sorted(bucket, key=lambda one: (one.file, one.where)):
        sides[one.id][one.is_record].append(one)
    findings = Findings()
    for rows, records in sides.values():
        for problem in _match(rows, records, splits_given):
            findings.add(problem)
    return findings


def _has_ids(dataset: StoredDataset) -> bool:
    return any(rank == 0 for rank, _ in dataset.id_keys)


def _summary(
    dataset: StoredDataset, fields: Fields
) -> tuple[list[str], dict[str, bytes], dict[str, bytes]]:
    assert dataset.metadata
    # Keys that a user's own step added are not in the recipe, and no row gives them.
    features = dataset.features
    keys = [key for key, _ in features.present(fields) if key in dataset.metadata.recipe.features]
    digests = {}
    for key in keys:
        own = [(name, fields[name]) for name in features.schemas[key] if name in fields]
        digests[key] = hashlib.sha256(example.serialize(own)).digest()[:8]
    thumbnails = {key: f.thumbnail(key, fields) for key, f in features.having(Lossy).items()}
    return dataset.label_names(fields), digests, thumbnails


def _match(
    rows: list[Fingerprint], records: list[Fingerprint], splits_given: bool
) -> Iterator[Problem]:
    """Several rows may share an id, so exact pairs are taken out first."""
    sound = [row for row in rows if row.problem is None]
    unmatched = []
    for record in records:
        twin = next((r for r in sound if not _difference(r, record, splits_given)), None)
        if twin:
            sound.remove(twin)
        else:
            unmatched.append(record)
    for record in unmatched:
        start = f"{record.where} ({record.id})"
        if sound:
            kind, message = _difference(sound.pop(0), record, splits_given) or ("", "")
        elif refused := next((row for row in rows if row.problem), None):
            kind, message = (
                "wrong_source",
                f"would not be written from {refused.where} now: {refused.problem}",
            )
        else:
            kind, message = "extra_record", "has no row in the source"
        yield Problem(record.file, kind, f"{start} {message}")
    for row in sound:
        yield Problem(row.file, "missing_row", f"{row.where} ({row.id}) has no record")


def _difference(
    row: Fingerprint, record: Fingerprint, splits_given: bool
) -> tuple[str, str] | None:
    if row.labels != record.labels:
        return "wrong_label", f"has the label {record.labels}, but {row.where} says {row.labels}"
    for key, digest in row.digests.items():
        if digest == record.digests.get(key):
            continue
        if key not in row.thumbnails:
            return "wrong_value", f"differs from {row.where} in {key}"
        ours, theirs = (np.frombuffer(one.thumbnails[key], np.uint8) for one in (row, record))
        if (
            ours.shape != theirs.shape
            or np.abs(ours.astype(int) - theirs).max() > _THUMBNAIL_TOLERANCE
        ):
            return "wrong_picture", f"holds another picture than the file of {row.where}"
    if splits_given and row.split != record.split:
        return "wrong_split", f"is in {record.split}, but {row.where} says {row.split}"
    return None
