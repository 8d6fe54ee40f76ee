"""Checks one shard, record by record."""

import collections
import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple, TypeVar

from shardwright import storage
from shardwright.checking.report import Problem
from shardwright.checking.side_files import unlike
from shardwright.containers.base import Record, index_file
from shardwright.containers.fields import Field, Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord
from shardwright.features.base import Review
from shardwright.features.collection import Features
from shardwright.recipe.naming import index_name
from shardwright.runtime import parallel, processes, progress
from shardwright.storage.account import Environment
from shardwright.storage.base import size_and_crc

T = TypeVar("T")


class SampleKeys(NamedTuple):
    """What is needed to find a sample's duplicates."""

    content: bytes | None
    id: str | None
    record: int
    sample: int = 0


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


@dataclass(frozen=True)
class Checker:
    """Small enough to travel in the graph. Each worker lists the target's shards for itself."""

    target: str
    inferred: Features | None
    workers: int | None
    token: str
    spill_folder: str | None = None
    in_processes: bool = False
    environment: Environment = field(default_factory=Environment)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "dataset"}

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        if self.in_processes:
            done: T = processes.call(self.token, parallel.on_one_thread, work, *arguments)
            return done
        return work(*arguments)

    @classmethod
    def of(cls, dataset: StoredDataset, workers: int | None, token: str) -> "Checker":
        return cls(dataset.target, None if dataset.metadata else dataset.features, workers, token)

    @functools.cached_property
    def dataset(self) -> StoredDataset:
        dataset = _dataset(self.target, self.token)
        if self.inferred is not None:
            dataset.features = self.inferred
        return dataset

    def check(self, shard: StoredShard) -> tuple[ShardResult, list[SampleKeys]]:
        result, keys = ShardResult(shard), list[SampleKeys]()
        index = index_name(shard.name)
        indexed = self.dataset.metadata and self.dataset.metadata.recipe.shards.index
        measure, lengths = shard.container.writer(len, "none") if indexed else None, list[int]()
        try:
            with storage.at(shard.path).open(shard.path) as file:
                result.size, crc = size_and_crc(file)
                result.crc32c = f"{crc:08x}"
                file.seek(0)
                for record in self._checked_records(file, result, keys):
                    if measure:
                        lengths.append(measure.add(record.payload))
        except storage.Missing:
            result.report("missing_shard", "the shard is missing")
            return result, keys
        _compare_with_entry(result)
        if indexed and not result.problems:
            result.problems += unlike(self.dataset.target, {index: index_file(lengths)})
        return result, keys

    def _checked_records(
        self, file: IO[bytes], result: ShardResult, keys: list[SampleKeys]
    ) -> Iterator[Record]:
        shard, watcher = result.shard, progress.of(self.token)
        record_bytes = result.size / max(1, shard.entry.records) if shard.entry else 50_000
        checked = parallel.compute(
            lambda record: (record, self._check_record(record, shard)),
            _until_damage(file, result),
            self.workers,
            record_bytes,
        )
        for record, outcome in checked:
            watcher.advance()
            result.records += 1
            yield record
            if isinstance(outcome, BadRecord):
                ids = self._ids_in(record, shard)
                result.report(outcome.kind, f"{record.where()}: {outcome}", *ids)
                continue
            for at, (review, sample_keys) in enumerate(
                outcome, record.number * (self.dataset.batch or 1)
            ):
                keys.append(SampleKeys(*sample_keys[:3], at))
                result.samples += 1
                for entry, count in review.tallies.items():
                    result.tallies[entry] += count

    def _ids_in(self, record: Record, shard: StoredShard) -> list[str]:
        try:
            samples = self.dataset.unpack(shard.container.parse(record.payload))
            return list(filter(None, map(self.dataset.id_of, samples)))
        except BadRecord:
            return []

    def _check_record(
        self, record: Record, shard: StoredShard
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
        for name in dataset.label_names(fields):
            review.tallies["labels", name] += 1
        return review, SampleKeys(
            content, dataset.with_place(dataset.id_of(fields) or "", fields) or None, record
        )


@functools.lru_cache(2)
def _dataset(target: str, _token: str) -> StoredDataset:
    return StoredDataset.of(target)


def _content(held: Field) -> bytes:
    return b"".join(held.values) if held.kind == "bytes" else repr(held.values).encode()


def _until_damage(file: IO[bytes], result: ShardResult) -> Iterator[Record]:
    try:
        yield from result.shard.container.read(file)
    except BadRecord as error:
        result.report(error.kind, str(error))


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
        result.report("checksum", "its records are sound, but it is not the file that was written")
