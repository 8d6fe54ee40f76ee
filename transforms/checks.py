"""Reads shards again, and reconciles what they hold with what was promised."""

import collections
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator

from apache_beam.pvalue import PBegin, PCollection

from shardwright.checking import leaks, matching, sources
from shardwright.checking.leaks import ShardKeys
from shardwright.checking.matching import Fingerprint
from shardwright.checking.reconcile import Totals, reconcile
from shardwright.checking.report import Report
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredShard
from shardwright.job.model import Job
from shardwright.planning.tasks import Task
from shardwright.runtime import parallel, progress
from shardwright.transforms.base import Transform, count, start
from shardwright.transforms.plan import AssignShards
from shardwright.transforms.read import ReadRows
from shardwright.transforms.shuffle import Join, Keyed, PassThrough, Shuffle, to_one_worker

_SAMPLES_IN_A_BUCKET = 10_000


class CheckDataset(Transform[PBegin, PCollection[Report]]):
    """Checks every record. Given a job, it also compares the records with that job's rows."""

    def __init__(self, checker: Checker, job: Job | None, scratch: str, *, strict: bool) -> None:
        super().__init__()
        self._checker, self._job, self._scratch, self._strict = checker, job, scratch, strict

    def expand(self, begin: PBegin) -> PCollection[Report]:
        checker, job, first = self._checker, self._job, start(begin)
        shards = first | "ListShards" >> Shuffle(checker, _list_shards, _as_they_are)
        findings = [shards | "CheckShards" >> Shuffle(checker, _check, _find_repeats)]
        if job:
            tasks = begin | ReadRows(job, self._scratch) | AssignShards(job)
            sends = (_of_records, _of_rows, _of_lists)
            compare = Join(job, tuple(functools.partial(send, checker) for send in sends), _compare)
            findings.append((shards, tasks, first) | "Compare" >> compare)
        conclude = functools.partial(_reconcile, self._strict)
        report: PCollection[Report] = tuple(findings) | "Reconcile" >> Join(
            checker, (to_one_worker,) * len(findings), conclude
        )
        return report


def _list_shards(checker: Checker, _: bytes) -> Iterable[Keyed]:
    shards = checker.dataset.shards
    progress.of(checker.run_id).total = sum(s.entry.records for s in shards if s.entry) or None
    return enumerate(shards)


def _as_they_are(_: Checker, _key: int, shards: Iterable[StoredShard]) -> Iterable[StoredShard]:
    return shards


def _bucket_count(checker: Checker) -> int:
    dataset = checker.dataset
    known = dataset.metadata.rows.written if dataset.metadata else 2000 * len(dataset.shards)
    return 1 + known // _SAMPLES_IN_A_BUCKET


def _check(checker: Checker, shard: StoredShard) -> Iterator[Keyed]:
    result, keys = checker.check(shard)
    count("records_checked", result.records)
    yield PassThrough(Totals.of(result))
    yield from leaks.into_buckets(shard, keys, _bucket_count(checker))


def _find_repeats(_: Checker, _bucket: int, keys: Iterable[ShardKeys]) -> list[Totals]:
    return [Totals(findings=leaks.find_repeats(keys))]


def _of_records(checker: Checker, _: Job, shard: StoredShard) -> Iterator[Keyed]:
    return _by_id(checker, sources.of_records(checker, shard))


def _of_rows(checker: Checker, job: Job, task: Task) -> Iterator[Keyed]:
    return _by_id(checker, sources.of_rows(checker.dataset, job, task))


def _of_lists(checker: Checker, _job: Job, _: bytes) -> Iterator[Keyed]:
    return _by_id(checker, sources.of_lists(checker.dataset))


def _by_id(checker: Checker, fingerprints: Iterable[Fingerprint]) -> Iterator[Keyed]:
    buckets = _bucket_count(checker)
    for chunk in parallel.chunked(fingerprints, _SAMPLES_IN_A_BUCKET):
        found = collections.defaultdict(list)
        for one in chunk:
            found[zlib.crc32(one.id.encode()) % buckets].append(one)
        yield from found.items()


def _compare(_job: Job, _bucket: int, *sides: Iterable[list[Fingerprint]]) -> list[Totals]:
    fingerprints = itertools.chain.from_iterable(itertools.chain(*sides))
    return [Totals(findings=list(matching.compare(fingerprints)))]


def _reconcile(strict: bool, checker: Checker, _: int, *sides: Iterable[Totals]) -> list[Report]:
    totals = functools.reduce(Totals.merge, itertools.chain(*sides), Totals())
    return [reconcile(checker.dataset, totals, strict=strict)]
