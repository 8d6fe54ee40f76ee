"""Reads shards again, and reconciles what they hold with what was promised."""

import collections
import functools
import itertools
import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import cast

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.checking import leaks, sources
from shardwright.checking.leaks import ShardKeys
from shardwright.checking.reconcile import Totals, reconcile
from shardwright.checking.report import Report
from shardwright.checking.shards import Checker
from shardwright.checking.sources import Fingerprint
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.runtime import progress
from shardwright.transforms.base import count, start
from shardwright.transforms.plan import Piece, join_pieces, plan_rows

_SAMPLES_PER_BUCKET = 50_000
# The key of what goes through a shuffle without being grouped. Dask has no second outputs.
_ASIDE = -1

Listed = tuple[int, Iterable[StoredShard]]
Bucket = tuple[int, list[Fingerprint]]


class CheckDataset(beam.PTransform[PBegin, PCollection[Report]]):
    """With a job, it also finds what differs between the records and that job's rows."""

    def __init__(self, checker: Checker, job: Job | None, scratch: str, *, strict: bool) -> None:
        super().__init__()
        self._checker, self._job, self._scratch, self._strict = checker, job, scratch, strict

    def expand(self, begin: PBegin) -> PCollection[Report]:
        checker, job = self._checker, self._job
        first = start(begin)
        shards: PCollection[Listed] = (
            first | "ListShards" >> beam.FlatMap(_list, checker) | beam.GroupByKey()
        )
        totals: PCollection[Totals] = (
            shards
            | "CheckShards" >> beam.FlatMap(_check, checker)
            | "GroupByContent" >> beam.GroupByKey()
            | "FindRepeats" >> beam.FlatMap(_find_repeats)
        )
        if job:
            records = shards | "FingerprintRecords" >> beam.FlatMap(_of_records, checker)
            rows: PCollection[Bucket] = (
                first
                | "ReadManifest" >> beam.FlatMap(plan_rows, job, self._scratch)
                | "SetPlanAside" >> beam.Map(_set_aside)
                | "GroupByShard" >> beam.GroupByKey()
                | "FingerprintRows" >> beam.FlatMap(_of_rows, checker, job)
            )
            compared: PCollection[Totals] = (
                (records, rows)
                | "BothSides" >> beam.Flatten()
                | "GroupById" >> beam.GroupByKey()
                | "Compare" >> beam.Map(_compare, job)
            )
            totals = (totals, compared) | "AllFindings" >> beam.Flatten()
        merge = _MergeTotals()  # type: ignore[no-untyped-call]
        report: PCollection[Report] = (
            totals
            | "AddUp" >> beam.CombineGlobally(merge).without_defaults()
            | "Reconcile" >> beam.Map(_reconcile, checker, self._strict)
        )
        return report


class _MergeTotals(beam.CombineFn):
    def create_accumulator(self) -> Totals:
        return Totals()

    def add_input(self, accumulator: Totals, element: Totals) -> Totals:
        return accumulator.merge(element)

    def merge_accumulators(self, accumulators: Iterable[Totals]) -> Totals:
        return functools.reduce(Totals.merge, accumulators, Totals())

    def extract_output(self, accumulator: Totals) -> Totals:
        return accumulator


def _list(_: bytes, checker: Checker) -> Iterable[tuple[int, StoredShard]]:
    shards = checker.dataset.shards
    progress.of(checker.token).total = sum(s.entry.records for s in shards if s.entry) or None
    return enumerate(shards)


def _buckets(dataset: StoredDataset) -> int:
    known = dataset.metadata.rows.written if dataset.metadata else 2000 * len(dataset.shards)
    return 1 + known // _SAMPLES_PER_BUCKET


def _check(listed: Listed, checker: Checker) -> Iterator[tuple[int, Totals | ShardKeys]]:
    (shard,) = listed[1]
    result, keys = checker.check(shard)
    count("records_checked", result.records)
    yield _ASIDE, Totals.of(result)
    yield from leaks.into_buckets(shard, keys, _buckets(checker.dataset))


def _find_repeats(group: tuple[int, Iterable[Totals | ShardKeys]]) -> Iterable[Totals]:
    if group[0] == _ASIDE:
        return cast(Iterable[Totals], group[1])
    return [Totals(findings=leaks.find_repeats(cast(Iterable[ShardKeys], group[1])))]


def _by_id(dataset: StoredDataset, fingerprints: Iterable[Fingerprint]) -> Iterable[Bucket]:
    buckets, found = _buckets(dataset), collections.defaultdict(list)
    for one in fingerprints:
        found[zlib.crc32(one.id.encode()) % buckets].append(one)
    return found.items()


def _of_records(listed: Listed, checker: Checker) -> Iterable[Bucket]:
    (shard,) = listed[1]
    return _by_id(checker.dataset, sources.of_records(checker.dataset, shard, checker.workers))


def _set_aside(element: Piece | Plan) -> Piece:
    return (_ASIDE, pickle.dumps(element.listed)) if isinstance(element, Plan) else element


def _of_rows(group: tuple[int, Iterable[bytes]], checker: Checker, job: Job) -> Iterable[Bucket]:
    if group[0] != _ASIDE:
        return _by_id(checker.dataset, sources.of_rows(checker.dataset, job, join_pieces(group)))
    listed = (line for pickled in group[1] for line in pickle.loads(pickled))
    return _by_id(checker.dataset, (sources.of_listed(job, line) for line in listed))


def _compare(group: tuple[int, Iterable[list[Fingerprint]]], job: Job) -> Totals:
    fingerprints = itertools.chain.from_iterable(group[1])
    return Totals(findings=sources.compare(fingerprints, splits_given=not job.recipe.splits.shares))


def _reconcile(totals: Totals, checker: Checker, strict: bool) -> Report:
    return reconcile(checker.dataset, totals, strict=strict)
