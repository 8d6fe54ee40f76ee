"""Reads shards again, and reconciles what they hold with what was promised."""

import collections
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.checking import leaks, matching, sources
from shardwright.checking.matching import Fingerprint
from shardwright.checking.reconcile import Totals, reconcile
from shardwright.checking.report import Report
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.planning.planner import Planner
from shardwright.runtime import parallel, progress
from shardwright.storage import spill
from shardwright.storage.spill import Packed
from shardwright.transforms.base import count, start

_SAMPLES_PER_BUCKET = 10_000
# The key of what goes through a shuffle without being grouped. Dask has no second outputs.
_ASIDE = -1

Listed = tuple[int, Iterable[StoredShard]]
Piece = tuple[int, Packed]
Group = tuple[int, Iterable[Packed]]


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
            rows: PCollection[Piece] = (
                first
                | "ReadManifest" >> beam.FlatMap(_plan, checker, job, self._scratch)
                | "GroupByShard" >> beam.GroupByKey()
                | "FingerprintRows" >> beam.FlatMap(_of_rows, checker, job)
            )
            compared: PCollection[Totals] = (
                (records, rows)
                | "BothSides" >> beam.Flatten()
                | "GroupById" >> beam.GroupByKey()
                | "Compare" >> beam.Map(_compare)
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


def _check(listed: Listed, checker: Checker) -> Iterator[Piece]:
    (shard,) = listed[1]
    result, keys = checker.check(shard)
    count("records_checked", result.records)
    pieces = leaks.into_buckets(shard, keys, _buckets(checker.dataset))
    return spill.pack([(_ASIDE, Totals.of(result)), *pieces], checker.spill_folder)


def _find_repeats(group: Group) -> Iterable[Totals]:
    values = map(spill.unpack, group[1])
    return values if group[0] == _ASIDE else [Totals(findings=leaks.find_repeats(values))]


def _by_id(checker: Checker, fingerprints: Iterable[Fingerprint]) -> Iterator[Piece]:
    buckets = _buckets(checker.dataset)
    for chunk in parallel.chunked(fingerprints, _SAMPLES_PER_BUCKET):
        found = collections.defaultdict(list)
        for one in chunk:
            found[zlib.crc32(one.id.encode()) % buckets].append(one)
        yield from spill.pack(found.items(), checker.spill_folder)


def _of_records(listed: Listed, checker: Checker) -> Iterator[Piece]:
    (shard,) = listed[1]
    return _by_id(checker, sources.of_records(checker.dataset, shard, checker.workers))


def _plan(_: bytes, checker: Checker, job: Job, scratch: str) -> Iterator[Piece]:
    planner = Planner(job, scratch)
    yield from spill.pack(planner.pieces(), checker.spill_folder)
    left_out = itertools.chain(
        (sources.of_listed(job, line) for line in planner.plan().listed),
        sources.of_lists(checker.dataset),
    )
    chunks = parallel.chunked(left_out, _SAMPLES_PER_BUCKET)
    yield from spill.pack(((_ASIDE, chunk) for chunk in chunks), checker.spill_folder)


def _of_rows(group: Group, checker: Checker, job: Job) -> Iterator[Piece]:
    values = map(spill.unpack, group[1])
    if group[0] == _ASIDE:
        return _by_id(checker, itertools.chain.from_iterable(values))
    return _by_id(checker, sources.of_rows(checker.dataset, job, Shard.join(values)))


def _compare(group: Group) -> Totals:
    fingerprints = itertools.chain.from_iterable(map(spill.unpack, group[1]))
    return Totals(findings=list(matching.compare(fingerprints)))


def _reconcile(totals: Totals, checker: Checker, strict: bool) -> Report:
    return reconcile(checker.dataset, totals, strict=strict)
