"""Reads a source as blocks of parsed rows."""

import functools
from collections.abc import Iterable, Iterator

from apache_beam.pvalue import PBegin, PCollection

from shardwright.job.model import Job
from shardwright.planning import blocks
from shardwright.planning.blocks import RowBlock, SourceBlock
from shardwright.transforms.base import JobTransform, start
from shardwright.transforms.shuffle import Keyed, Shuffle
from shardwright.update import origins
from shardwright.workspace.folder import Workspace


class ReadRows(JobTransform[PBegin, PCollection[RowBlock]]):
    """One worker cuts the source into blocks, and all workers parse them.

    A layout may keep files in `scratch`. A job that writes a dataset uses its working folder.
    """

    def __init__(self, job: Job, scratch: str | None = None) -> None:
        super().__init__(job)
        # The output's own scratch folder has the same name in every run, as resuming needs.
        self._scratch = Workspace.of(job).work("scratch") if job.output else scratch

    def expand(self, begin: PBegin) -> PCollection[RowBlock]:
        cut = functools.partial(_cut, self._scratch)
        parsed: PCollection[RowBlock] = start(begin) | "Parse" >> Shuffle(self._job, cut, _parse)
        return parsed


def _cut(scratch: str | None, job: Job, _: bytes) -> Iterator[Keyed]:
    return ((block.number, block) for block in blocks.cut(job, scratch, origins.of_records(job)))


def _parse(job: Job, _: int, group: Iterable[SourceBlock]) -> Iterator[RowBlock]:
    return (blocks.parse(job, block) for block in group)
