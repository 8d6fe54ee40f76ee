"""Measures the mean and variance of the bands in a source or a dataset."""

import functools
from collections.abc import Iterable, Iterator

from apache_beam.pvalue import PBegin, PCollection

from shardwright.checking import moments
from shardwright.checking.moments import Partial, Stats
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredShard
from shardwright.job.model import Job
from shardwright.planning.tasks import Task
from shardwright.runtime import progress
from shardwright.transforms.base import Context, JobTransform, Transform, start
from shardwright.transforms.plan import AssignShards
from shardwright.transforms.read import ReadRows
from shardwright.transforms.shuffle import Keyed, Shuffle


class MeasureBands(JobTransform[PBegin, PCollection[Stats]]):
    """Measures the rows that a conversion would take, or those that it would put into one split."""

    def __init__(self, job: Job, split: str | None) -> None:
        super().__init__(job)
        self._split = split

    def expand(self, begin: PBegin) -> PCollection[Stats]:
        job, split = self._job, self._split
        stats: PCollection[Stats] = (
            begin
            | ReadRows(job)
            | AssignShards(job, functools.partial(moments.require_split, split))
            # Sums of floats depend on their order, so they are added in one place.
            | "Measure" >> Shuffle(job, functools.partial(_measure, split), _add_up)
        )
        return stats


class MeasureDataset(Transform[PBegin, PCollection[Stats]]):
    """Measures the stored samples, or those of one split."""

    def __init__(self, checker: Checker, split: str | None) -> None:
        super().__init__()
        self._checker, self._split = checker, split

    def expand(self, begin: PBegin) -> PCollection[Stats]:
        checker, list_shards = self._checker, functools.partial(_list_shards, self._split)
        stats: PCollection[Stats] = (
            start(begin)
            | "ListShards" >> Shuffle(checker, list_shards, _numbered)
            | "Measure" >> Shuffle(checker, _measure_shard, _add_up)
        )
        return stats


def _list_shards(split: str | None, checker: Checker, _: bytes) -> Iterable[Keyed]:
    shards = checker.dataset.select(split)
    progress.of(checker.run_id).total = sum(s.entry.samples for s in shards if s.entry) or None
    return enumerate(shards)


def _numbered(_: Checker, number: int, shards: Iterable[StoredShard]) -> Iterator[Keyed]:
    return ((number, shard) for shard in shards)


def _measure_shard(checker: Checker, numbered: tuple[int, StoredShard]) -> list[Keyed]:
    return [(0, moments.measure_shard(checker, *numbered))]


def _measure(split: str | None, job: Job, task: Task) -> list[Keyed]:
    return [(0, moments.measure(job, task, split))]


def _add_up(_: Context, _key: int, partials: Iterable[Partial]) -> list[Stats]:
    return [moments.combine(partials)]
