"""Encodes planned shards as batches of samples."""

import dataclasses
import functools
from collections.abc import Iterable

from apache_beam.pvalue import PCollection

from shardwright.encoding.user_step import SampleFunction, apply_step
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.output.batches import SampleBatch
from shardwright.output.encode_shard import encode_shard
from shardwright.planning.tasks import IssueBatch, Task
from shardwright.transforms.base import ContextDoFn, JobTransform, Step, flat_map
from shardwright.workspace.folder import Workspace

Batch = SampleBatch | IssueBatch


class EncodeShards(JobTransform[PCollection[Task], PCollection[Batch]]):
    """Gives each shard's samples in order. No shuffle may lie between this and the writer."""

    def expand(self, tasks: PCollection[Task]) -> PCollection[Batch]:
        batches: PCollection[Batch] = tasks | "DecodeAndResize" >> flat_map(self._job, _encode)
        return batches


def _encode(job: Job, task: Task) -> Iterable[Batch]:
    return [task] if isinstance(task, IssueBatch) else encode_shard(job, task)


class MapSamples(JobTransform[PCollection[Batch], PCollection[Batch]]):
    """Replaces each sample by the list of samples that `function` gives: none, one or several."""

    def __init__(self, job: Job, function: SampleFunction) -> None:
        super().__init__(job)
        self._function = function

    def expand(self, batches: PCollection[Batch]) -> PCollection[Batch]:
        apply = Step(_MapSamples(self._job, self._function))
        mapped: PCollection[Batch] = batches | "Apply" >> apply
        return mapped


class _MapSamples(ContextDoFn):
    def __init__(self, job: Job, function: SampleFunction) -> None:
        super().__init__(job)
        self._function = function

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.of(Workspace.of(self.context).plan().vocabulary)

    def process(self, batch: Batch) -> list[Batch]:
        if isinstance(batch, IssueBatch):
            return [batch]
        job, function = self.context, self._function
        rows = [apply_step(job, function, self._vocabulary, row) for row in batch.rows]
        return [dataclasses.replace(batch, rows=rows)]
