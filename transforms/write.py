"""Writes batches of samples as shards, and commits the dataset."""

from collections.abc import Iterable, Iterator

from apache_beam.io.tfrecordio import WriteToTFRecord
from apache_beam.pvalue import PCollection

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.containers.base import Container
from shardwright.containers.tfrecord import TFRecord
from shardwright.job.model import Job
from shardwright.job.summary import Summary
from shardwright.manifest.rows import IssueCounts
from shardwright.output import lists
from shardwright.output.batches import Serializer
from shardwright.output.commit import commit_dataset
from shardwright.output.lists import ListPart
from shardwright.output.shard_file import FinishedShard, ShardWriter
from shardwright.planning.tasks import IssueBatch
from shardwright.transforms import beam_private
from shardwright.transforms.base import ContextDoFn, JobTransform, Step, count, count_left_out
from shardwright.transforms.encode import Batch
from shardwright.transforms.shuffle import Keyed, PassThrough, Shuffle, to_one_worker
from shardwright.views import card

Written = FinishedShard | IssueBatch


class WriteDataset(JobTransform[PCollection[Batch], PCollection[Summary]]):
    """Writes the shards, accounts for every row, and gives the summary of a finished dataset."""

    def expand(self, batches: PCollection[Batch]) -> PCollection[Summary]:
        job = self._job
        summary: PCollection[Summary] = (
            batches
            | "SerializeExamples" >> Step(_Serialize(job))
            | "WriteToTFRecord" >> _WriteShards(job)
            | "ListIssues" >> Shuffle(job, _issues_by_part, _make_part)
            | "CommitDataset" >> Shuffle(job, to_one_worker, _commit, output=Summary)
        )
        return summary


class _Serialize(ContextDoFn):
    def start_bundle(self) -> None:
        super().start_bundle()
        self._serializer = Serializer(self.context)

    def process(self, batch: Batch) -> list[Batch]:
        return [batch if isinstance(batch, IssueBatch) else self._serializer.serialize(batch)]


class _WriteShards(WriteToTFRecord):
    """Streams each planned shard through the parent's sink.

    The parent's own `expand` would shuffle the records, into an order that differs between runs.
    """

    def __init__(self, job: Job) -> None:
        super().__init__("unused")  # type: ignore[no-untyped-call]
        self._job = job

    def expand(self, batches):  # type: ignore[no-untyped-def]
        containers = CONTAINERS | {DEFAULT_FORMAT: TFRecord(beam_private.record_writer(self))}
        write = _Write(self._job, containers[self._job.recipe.shards.format])
        return batches | "Write" >> Step(write)


class _Write(ContextDoFn):
    def __init__(self, job: Job, container: Container) -> None:
        super().__init__(job)
        self._container = container
        self._writer: ShardWriter | None = None

    def start_bundle(self) -> None:
        super().start_bundle()
        self.teardown()  # The last bundle may have failed in another step.
        self._writer = ShardWriter(self.context, self._container)

    def process(self, batch: Batch) -> Iterator[Written]:
        if isinstance(batch, IssueBatch):
            yield batch
            return
        assert self._writer
        shard = self._writer.write(batch)
        count("records_written", len(batch.records))
        if shard:
            count("rows_written", shard.receipt.rows)
            count_left_out(IssueCounts.of(shard.receipt.issues))
            yield shard

    def finish_bundle(self) -> None:
        assert self._writer
        self._writer.finish()

    def teardown(self) -> None:
        if self._writer:
            self._writer.abandon()


def _issues_by_part(_: Job, written: Written) -> Iterator[Keyed]:
    if isinstance(written, FinishedShard):
        yield PassThrough(written)
        written = lists.issues_of(written.receipt)
    yield from lists.by_part(written)


def _make_part(job: Job, number: int, batches: Iterable[IssueBatch]) -> list[ListPart]:
    return [lists.make_part(job, number, batches)]


def _commit(job: Job, _: int, results: Iterable[FinishedShard | ListPart]) -> list[Summary]:
    summary = commit_dataset(job, results)
    card.redraw_sheet(summary.output)
    return [summary]
