"""Measures the mean and variance of a source's bands."""

import functools
from collections.abc import Iterable

from apache_beam.pvalue import PBegin, PCollection

from shardwright.checking import moments
from shardwright.checking.moments import Partial, Stats
from shardwright.job.model import Job
from shardwright.planning.tasks import Task
from shardwright.transforms.base import JobTransform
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


def _measure(split: str | None, job: Job, task: Task) -> list[Keyed]:
    return [(0, moments.measure(job, task, split))]


def _add_up(_job: Job, _key: int, partials: Iterable[Partial]) -> list[Stats]:
    return [moments.combine(partials)]
