"""Reads shards again, and reconciles what they hold with what was promised."""

import collections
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
from shardwright.planning.fates import LIMIT
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.planning.planner import Planner
from shardwright.runtime import parallel, progress
from shardwright.storage import spill
from shardwright.storage.spill import ASIDE, Packed
from shardwright.transforms.base import Merge, count, start

_SAMPLES_PER_BUCKET = 10_000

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
            | "FindRepeats" >> beam.FlatMap(_find_repeats, checker)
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
        report: PCollection[Report] = (
            totals
            | "AddUp" >> beam.CombineGlobally(Merge(Totals)).without_defaults()
            | "Reconcile" >> beam.Map(_reconcile, checker, self._strict)
        )
        return report


def _list(_: bytes, checker: Checker) -> Iterable[tuple[int, StoredShard]]:
    shards = checker.dataset.shards
    progress.of(checker.token).total = sum(s.entry.records for s in shards if s.entry) or None
    return enumerate(shards)


def _buckets(dataset: StoredDataset) -> int:
    known = dataset.metadata.rows.written if dataset.metadata else 2000 * len(dataset.shards)
    return 1 + known // _SAMPLES_PER_BUCKET


def _check(listed: Listed, checker: Checker) -> Iterable[Piece]:
    (shard,) = listed[1]
    records, pieces = checker.run(
        leaks.check_into_buckets, checker, shard, _buckets(checker.dataset)
    )
    count("records_checked", records)
    return pieces


def _find_repeats(group: Group, checker: Checker) -> Iterable[Totals]:
    if group[0] == ASIDE:
        return map(Totals.of, map(spill.unpack, group[1]))
    return [Totals(findings=checker.run(leaks.find_repeats, list(group[1])))]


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
        (sources.of_listed(job, line) for line in planner.plan().listed if line.reason != LIMIT),
        sources.of_lists(checker.dataset),
    )
    chunks = parallel.chunked(left_out, _SAMPLES_PER_BUCKET)
    yield from spill.pack(((ASIDE, chunk) for chunk in chunks), checker.spill_folder)


def _of_rows(group: Group, checker: Checker, job: Job) -> Iterator[Piece]:
    values = map(spill.unpack, group[1])
    if group[0] == ASIDE:
        return _by_id(checker, itertools.chain.from_iterable(values))
    return _by_id(checker, sources.of_rows(checker.dataset, job, Shard.join(values)))


def _compare(group: Group) -> Totals:
    fingerprints = itertools.chain.from_iterable(map(spill.unpack, group[1]))
    return Totals(findings=list(matching.compare(fingerprints)))


def _reconcile(totals: Totals, checker: Checker, strict: bool) -> Report:
    return reconcile(checker.dataset, totals, strict=strict)
