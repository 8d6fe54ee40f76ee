"""From a source to the moments of its bands."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.combiners import ToListCombineFn

from shardwright.checking import moments
from shardwright.checking.moments import Stats
from shardwright.manifest.rows import Row
from shardwright.planning.job import Job
from shardwright.runtime import parallel
from shardwright.transforms.base import JobTransform, start

_ROWS_PER_CHUNK = 256


class MeasureBands(JobTransform[PBegin, PCollection[Stats]]):
    """Measures all rows, or those of one split."""

    def __init__(self, job: Job, split: str | None) -> None:
        super().__init__(job)
        self._split = split

    def expand(self, begin: PBegin) -> PCollection[Stats]:
        stats: PCollection[Stats] = (
            start(begin)
            | "ReadManifest" >> beam.FlatMap(_chunks, self._job, self._split)
            | "Spread" >> beam.GroupByKey()
            | "Measure" >> beam.Map(_measure, self._job)
            # Sums of floats depend on their order, so they are added in one place.
            | "Gather" >> beam.CombineGlobally(ToListCombineFn()).without_defaults()
            | "AddUp" >> beam.Map(moments.combine)
        )
        return stats


def _chunks(_: bytes, job: Job, split: str | None) -> Iterator[tuple[int, list[Row]]]:
    wanted = moments.rows_to_measure(job, split)
    yield -1, []  # So that the result is reached even if no row is wanted.
    yield from enumerate(parallel.chunked(wanted, _ROWS_PER_CHUNK))


def _measure(group: tuple[int, Iterable[list[Row]]], job: Job) -> moments.Partial:
    (rows,) = group[1]
    return moments.measure_rows(job, rows) if rows else moments.Partial(-1)
