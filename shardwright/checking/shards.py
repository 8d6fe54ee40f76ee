"""Checks one shard, record by record."""

import collections
import contextlib
import functools
import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import google_crc32c

from shardwright import storage
from shardwright.checking import groups
from shardwright.checking.report import Problem
from shardwright.checking.side_files import unlike
from shardwright.containers.base import Record, index_file
from shardwright.containers.fields import Field, Fields
from shardwright.dataset import bucket_lists, record_index
from shardwright.dataset.metadata import ShardEntry
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, DataError
from shardwright.features.base import Review
from shardwright.features.collection import Features
from shardwright.imaging.geometry import Size
from shardwright.job.resources import Resources
from shardwright.recipe.naming import index_name
from shardwright.runtime import executor, parallel, progress
from shardwright.runtime.executor import Executor
from shardwright.storage.base import size_and_crc


class SampleKeys(NamedTuple):
    """The digest, the id and the group by which a sample's duplicates and leaks are found."""

    content: bytes | None
    id: str | None
    record: int
    group: int = 0
    sample: int = 0
    bucket: Size | None = None
    index_class: int = record_index.NO_LABEL


@dataclass
class ShardResult:
    shard: StoredShard
    records: int = 0
    samples: int = 0
    size: int = 0
    crc32c: str = ""
    tallies: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    problems: list[Problem] = field(default_factory=list)

    def report(self, kind: str, message: str, *ids: str) -> None:
        self.problems.append(Problem(self.shard.name, kind, message, ids))


@dataclass
class _Checked:
    """The keys, counts and problems that a worker has found in some records."""

    keys: list[SampleKeys] = field(default_factory=list)
    tallies: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class Checker:
    """Small enough to travel in the graph. Each worker lists the target's shards for itself."""

    target: str
    inferred: Features | None
    run_id: str
    resources: Resources

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "dataset"}

    @classmethod
    def of(cls, dataset: StoredDataset, workers: int | None) -> "Checker":
        is_plain = all(
            storage.is_plain_file(shard.path.rpartition("/")[0]) for shard in dataset.shards
        )
        resources = Resources(workers=workers, plain_files=is_plain)
        inferred = None if dataset.metadata else dataset.features
        return cls(dataset.target, inferred, uuid.uuid4().hex, resources)

    def executor(self) -> Executor:
        """A child opens the dataset for itself, which it does only on a disk."""
        is_portable = self.resources.plain_files and self.dataset.features.are_built_in
        return self.resources.executor(self.run_id, portable=is_portable)

    @functools.cached_property
    def dataset(self) -> StoredDataset:
        dataset = _dataset(self.target, self.run_id)
        if self.inferred is not None:
            dataset.features = self.inferred
        return dataset

    def check(self, shard: StoredShard) -> tuple[ShardResult, list[SampleKeys]]:
        result, keys = ShardResult(shard), list[SampleKeys]()
        index = index_name(shard.name)
        indexed = self.dataset.metadata and self.dataset.metadata.recipe.shards.index
        has_places = shard.entry and record_index.has_places(shard.format, shard.compression)
        measure = shard.container.writer(len, "none") if has_places else None
        lengths, checksums = list[int](), list[int]()

        def records_in(file: IO[bytes]) -> Iterator[Record]:
            for record in _until_damage(file, result):
                result.records += 1
                if measure:
                    lengths.append(measure.add(record.payload))
                    checksums.append(google_crc32c.value(record.payload))
                yield record

        try:
            with storage.at(shard.path).open(shard.path) as file:
                result.size, crc = size_and_crc(file)
                result.crc32c = f"{crc:08x}"
                file.seek(0)
                self._check_records(records_in(file), result, keys)
        except storage.Missing:
            result.report("missing_shard", "the shard is missing")
            return result, keys
        _compare_with_entry(result)
        if self.dataset.features.bucketed and shard.entry and not result.problems:
            _compare_buckets(result, shard.entry, keys)
        # The ledger has the group as the source wrote it, which an id may not show in full.
        if len(known := groups.keys_in(self.dataset, shard)) == len(keys) and all(known):
            keys = [one._replace(group=group) for one, group in zip(keys, known, strict=True)]
        is_sound = not result.problems
        if indexed and is_sound:
            result.problems += unlike(self.dataset.target, {index: index_file(lengths)})
        if shard.entry and is_sound:
            classes = [one.index_class for one in keys]
            if _index_differs(shard, record_index.pack(shard.entry, classes, lengths, checksums)):
                message = f"it does not agree with {shard.name}. Convert again"
                result.problems.append(Problem(record_index.FILE_NAME, "wrong_file", message))
        return result, keys

    def _check_records(
        self, records: Iterator[Record], result: ShardResult, keys: list[SampleKeys]
    ) -> None:
        shard, watcher, found = result.shard, progress.of(self.run_id), list[Problem]()
        record_bytes = result.size / max(1, shard.entry.records) if shard.entry else 50_000
        size = executor.batch_size(record_bytes)
        check = functools.partial(self._check_batch, shard)
        batches = parallel.chunked(records, size)
        for count, checked in self.executor().map(check, batches, size * record_bytes):
            watcher.advance(count)
            keys += checked.keys
            result.tallies.update(checked.tallies)
            found += checked.problems
        result.samples = len(keys)
        result.problems[:0] = found  # Damage that ends the file lies after them.

    def _check_batch(self, shard: StoredShard, records: list[Record]) -> tuple[int, _Checked]:
        checked = _Checked()
        outcomes = executor.each(functools.partial(self._check_record, shard), records)
        for record, outcome in zip(records, outcomes, strict=True):
            if isinstance(outcome, BadRecord):
                message, ids = f"{record.where()}: {outcome}", tuple(self._ids_in(record, shard))
                checked.problems.append(Problem(shard.name, outcome.reason, message, ids))
                continue
            first = record.number * (self.dataset.batch or 1)
            for number, (review, sample_keys) in enumerate(outcome, first):
                checked.keys.append(sample_keys._replace(sample=number))
                checked.tallies.update(review.tallies)
        return len(records), checked

    def _ids_in(self, record: Record, shard: StoredShard) -> list[str]:
        try:
            samples = self.dataset.unpack(shard.container.parse(record.payload))
            return list(filter(None, map(self.dataset.id_of, samples)))
        except BadRecord:
            return []

    def _check_record(
        self, shard: StoredShard, record: Record
    ) -> list[tuple[Review, SampleKeys]] | BadRecord:
        dataset = self.dataset
        try:
            fields = shard.container.parse_strictly(record.payload)
            if dataset.metadata:
                _check_keys(dataset, fields, dataset.metadata.splits[shard.split].labelled)
            return [self._check_sample(one, record.number) for one in dataset.unpack(fields)]
        except BadRecord as error:
            return error

    def _check_sample(self, fields: Fields, record: int) -> tuple[Review, SampleKeys]:
        dataset = self.dataset
        review, content = dataset.features.check(fields, dataset.vocabulary), None
        for key in dataset.features.in_role("picture"):
            content = hashlib.sha256((content or b"") + _content(fields[key])).digest()[:12]
        for label in dataset.label_names(fields):
            review.tallies["labels", label] += 1
        name = dataset.with_place(dataset.id_of(fields) or "", fields) or None
        group = groups.key_of(dataset, self._group_columns, fields)
        bucket = review.size if dataset.features.bucketed else None
        index_class = record_index.class_of(dataset.features.label_numbers(fields))
        return review, SampleKeys(content, name, record, group, 0, bucket, index_class)

    @functools.cached_property
    def _group_columns(self) -> dict[str, str]:
        return groups.stored_columns(self.dataset)


@functools.lru_cache(2)
def _dataset(target: str, _run_id: str) -> StoredDataset:
    return StoredDataset.of(target)


def _content(held: Field) -> bytes:
    return b"".join(held.values) if held.kind == "bytes" else repr(held.values).encode()


def _until_damage(file: IO[bytes], result: ShardResult) -> Iterator[Record]:
    try:
        yield from result.shard.container.read(file)
    except BadRecord as error:
        result.report(error.reason, str(error))


def _check_keys(dataset: StoredDataset, fields: Fields, labelled: bool) -> None:
    # Records that were converted again keep keys that no feature describes.
    converted_again = not any(
        feature.templates() for feature in dataset.features.values() if feature.role == "picture"
    )
    if not converted_again and (extra := fields.keys() - dataset.features.schema.keys()):
        raise BadRecord(f"the key {min(extra)!r} is not among the features", "extra_key")
    for key, feature in dataset.features.items():
        if feature.role == "label" and labelled and key not in fields:
            raise BadRecord(f"the key {key!r} is missing", "missing_key")


def _compare_buckets(result: ShardResult, entry: ShardEntry, keys: list[SampleKeys]) -> None:
    with contextlib.suppress(DataError):
        listed = [entry.buckets[at] for at in bucket_lists.order_of(entry)] if keys else []
        if listed == ["{}x{}".format(*one.bucket or ("", "")) for one in keys]:
            return
    result.report("wrong_size", "its images are not in the buckets that dataset.json lists")


def _index_differs(shard: StoredShard, section: bytes) -> bool:
    """An index that is missing is reported elsewhere."""
    if not shard.index_section or shard.read_index() == section:
        return False
    # A ranged read has no checksum, so it may have been damaged on its way. A whole one has.
    try:
        with storage.at(shard.index_path).open(shard.index_path) as file:
            file.seek(shard.index_section[0])
            return file.read(len(section)) != section
    except storage.Missing:
        return False


def _compare_with_entry(result: ShardResult) -> None:
    entry = result.shard.entry
    if not result.size and (entry is None or entry.size):
        result.report("empty_shard", "the file is empty")
    elif entry is None or result.problems:
        return
    elif (result.records, result.samples) != (entry.records, entry.samples):
        result.report(
            "record_count",
            f"it ends at offset {result.size} after {result.records:,} records of "
            f"{result.samples:,} samples, but dataset.json lists {entry.records:,} of "
            f"{entry.samples:,}",
        )
    elif (result.size, result.crc32c) != (entry.size, entry.crc32c):
        result.report("checksum", "its records are valid, but it is not the file that was written")
