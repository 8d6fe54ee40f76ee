"""From samples to records, shards and a committed dataset."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.io.tfrecordio import WriteToTFRecord
from apache_beam.pvalue import PCollection
from apache_beam.transforms.combiners import ToListCombineFn

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import TFRecord, example
from shardwright.planning.job import Job
from shardwright.planning.plan import LeftOut
from shardwright.transforms import beam_private
from shardwright.transforms.base import JobTransform, count, count_left_out
from shardwright.writing.commit import commit_dataset
from shardwright.writing.stream import Part, Serializer, ShardWriter
from shardwright.writing.summary import Summary
from shardwright.writing.workspace import Receipt


class SerializeExamples(beam.PTransform[PCollection[Fields], PCollection[bytes]]):
    """Turns samples into the bytes of `tf.train.Example`s."""

    def expand(self, samples: PCollection[Fields]) -> PCollection[bytes]:
        serialize = beam.Map(lambda sample: example.serialize(sample.items()))
        records: PCollection[bytes] = samples | serialize.with_output_types(bytes)
        return records


class WriteDataset(JobTransform[PCollection[Part], PCollection[Summary]]):
    """Writes the shards, accounts for every row, and gives the summary of a finished dataset."""

    def expand(self, parts: PCollection[Part]) -> PCollection[Summary]:
        summary: PCollection[Summary] = (
            write_shards(parts, self._job)
            | "GatherReceipts" >> beam.CombineGlobally(ToListCombineFn()).without_defaults()
            | "CommitDataset" >> beam.Map(commit_dataset, self._job)
        )
        return summary


def write_shards(parts: PCollection[Part], job: Job) -> PCollection[Receipt]:
    receipts: PCollection[Receipt] = (
        parts
        | "SerializeExamples" >> beam.ParDo(_Serialize(job))
        | "WriteToTFRecord" >> _WriteShards(job)
    )
    return receipts


class _Serialize(beam.DoFn):
    def __init__(self, job: Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._serializer = Serializer(self._job)

    def process(self, part: Part) -> Iterator[Part]:
        yield self._serializer.serialize(part)


class _WriteShards(WriteToTFRecord):
    """Streams each planned shard through the parent's sink, and gives its receipt.

    The parent's own `expand` would shuffle the records, into an order that differs between runs.
    """

    def __init__(self, job: Job) -> None:
        super().__init__("unused")  # type: ignore[no-untyped-call]
        self._job = job

    def expand(self, parts: PCollection[Part]) -> PCollection[Receipt]:
        containers = CONTAINERS | {DEFAULT_FORMAT: TFRecord(beam_private.record_writer(self))}
        writer = ShardWriter(self._job, containers[self._job.recipe.shards.format])
        receipts: PCollection[Receipt] = parts | "Write" >> beam.ParDo(_Write(writer))
        return receipts


class _Write(beam.DoFn):
    def __init__(self, writer: ShardWriter) -> None:
        self._writer = writer

    def start_bundle(self) -> None:
        self._writer.abandon()

    def process(self, part: Part) -> Iterator[Receipt]:
        if receipt := self._writer.write(part):
            count("rows_written", receipt.rows)
            count_left_out(LeftOut.of(receipt.listed))
            yield receipt

    def finish_bundle(self) -> None:
        self._writer.finish()

    def teardown(self) -> None:
        self._writer.abandon()
