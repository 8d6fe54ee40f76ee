"""Transforms that work row by row, for pipelines that bring their own writer."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example
from shardwright.encoding.load import NO_LABELS, load_row
from shardwright.encoding.samples import EncodedRow, encode_row
from shardwright.errors import UsageError
from shardwright.job.model import Job
from shardwright.manifest.rows import OWN_COLUMNS, Row, RowIssue
from shardwright.planning.tasks import IssueBatch, Task
from shardwright.transforms.base import JobTransform, count, flat_map
from shardwright.transforms.plan import AssignShards
from shardwright.transforms.read import ReadRows


class ReadManifest(JobTransform[PBegin, PCollection[Row]]):
    """Gives the rows of a job's source, spread over the workers. `row.cells` has a row's cells."""

    def expand(self, begin: PBegin) -> PCollection[Row]:
        rows: PCollection[Row] = (
            begin
            | ReadRows(self._job)
            | AssignShards(self._job)
            | "Rows" >> flat_map(self._job, _rows_of, Row)
            | beam.Reshuffle()
        )
        return rows


def _rows_of(_: Job, task: Task) -> Iterator[Row]:
    for row in map(RowIssue.as_row, task.issues) if isinstance(task, IssueBatch) else task.rows():
        row.cells |= {column: row.get(column) or "" for column in OWN_COLUMNS}
        yield row


Outputs = tuple[PCollection[Fields] | PCollection[RowIssue], ...]


class DecodeAndResize(JobTransform[PCollection[Row], Outputs]):
    """Turns rows into (samples, rows left out), and with `adjusted` also the rows adjusted.

    A sample is a dict from each key to `(kind, values)`. A row left out or adjusted has the
    attributes `row`, `id`, `path`, `reason` and `detail`. It decodes in the runner's own thread.
    """

    def __init__(self, job: Job, *, adjusted: bool = False) -> None:
        if job.output:
            raise UsageError("A job with an `output` goes through PlanShards and EncodeShards.")
        super().__init__(job)
        self._adjusted = adjusted

    def expand(self, rows: PCollection[Row]) -> Outputs:
        encoded = rows | "Encode" >> flat_map(self._job, _encode)
        samples = encoded | "Samples" >> beam.FlatMap(lambda row: row.samples)
        left_out = encoded | "LeftOut" >> beam.FlatMap(
            lambda row: [] if row.samples else row.issues
        )
        if not self._adjusted:
            return samples, left_out
        adjusted = encoded | "Adjusted" >> beam.FlatMap(lambda row: row.samples and row.issues)
        return samples, left_out, adjusted


def _encode(job: Job, row: Row) -> list[EncodedRow]:
    encoded = encode_row(job, load_row(job, row, job.vocabulary or NO_LABELS))
    count("rows_read")
    count("rows_encoded" if encoded.samples else f"rows_{encoded.issues[0].kind}")
    if encoded.samples and encoded.issues:
        count("rows_adjusted")
    return [encoded]


class SerializeExamples(beam.PTransform[PCollection[Fields], PCollection[bytes]]):
    """Turns samples into the bytes of `tf.train.Example`s."""

    def expand(self, samples: PCollection[Fields]) -> PCollection[bytes]:
        serialize = beam.Map(lambda sample: example.serialize(sample.items()))
        records: PCollection[bytes] = samples | serialize.with_output_types(bytes)
        return records
