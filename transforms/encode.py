"""From rows to samples: row by row, or as the parts of planned shards."""

import dataclasses
import pickle
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PCollection

from shardwright.containers.fields import Fields
from shardwright.errors import UsageError
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.transforms.base import JobTransform, count
from shardwright.writing.own_step import SampleFunction, apply_step
from shardwright.writing.samples import EncodedRow, encode_row, load_row
from shardwright.writing.stream import Part
from shardwright.writing.whole_shards import parts_of
from shardwright.writing.workspace import Workspace


class _PartCoder(beam.coders.Coder):
    def encode(self, value: Part) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> object:
        return pickle.loads(encoded)

    def estimate_size(self, value: Part) -> int:
        # Beam samples sizes by encoding, which would copy a record of hundreds of megabytes.
        return sum(map(len, value.records))


beam.coders.registry.register_coder(Part, _PartCoder)


class EncodeShards(JobTransform[PCollection[Shard], PCollection[Part]]):
    """From shards to their samples in order. No shuffle may lie between this and the writer."""

    def expand(self, shards: PCollection[Shard]) -> PCollection[Part]:
        parts: PCollection[Part] = shards | "DecodeAndResize" >> beam.FlatMap(parts_of, self._job)
        return parts


class MapSamples(JobTransform[PCollection[Part], PCollection[Part]]):
    """Replaces each sample by the list of samples that `function` gives: none, one or several."""

    def __init__(self, job: Job, function: SampleFunction) -> None:
        super().__init__(job)
        self._function = function

    def expand(self, parts: PCollection[Part]) -> PCollection[Part]:
        step = beam.ParDo(_MapSamples(self._job, self._function))
        mapped: PCollection[Part] = parts | "Apply" >> step
        return mapped


class _MapSamples(beam.DoFn):
    def __init__(self, job: Job, function: SampleFunction) -> None:
        self._job, self._function = job, function

    def start_bundle(self) -> None:
        self._vocabulary = Vocabulary.of(Workspace.of(self._job).plan().vocabulary)

    def process(self, part: Part) -> Iterator[Part]:
        rows = [apply_step(self._job, self._function, self._vocabulary, row) for row in part.rows]
        yield dataclasses.replace(part, rows=rows)


Outputs = tuple[PCollection[Fields] | PCollection[ListedRow], ...]


class DecodeAndResize(JobTransform[PCollection[Row], Outputs]):
    """Turns rows into (samples, rows left out), and with `adjusted` also the rows adjusted.

    A sample is a dict from each key to `(kind, values)`. A row left out or adjusted has the
    attributes `row`, `id`, `path`, `reason` and `detail`.
    """

    def __init__(self, job: Job, *, adjusted: bool = False) -> None:
        if job.output:
            raise UsageError("A job with an `output` goes through PlanShards and EncodeShards.")
        super().__init__(job)
        self._adjusted = adjusted

    def expand(self, rows: PCollection[Row]) -> Outputs:
        encoded = rows | "Encode" >> beam.Map(_encode, self._job)
        samples = encoded | "Samples" >> beam.FlatMap(lambda row: row.samples)
        left_out = encoded | "LeftOut" >> beam.FlatMap(
            lambda row: [] if row.samples else row.listed
        )
        if not self._adjusted:
            return samples, left_out
        adjusted = encoded | "Adjusted" >> beam.FlatMap(lambda row: row.samples and row.listed)
        return samples, left_out, adjusted


def _encode(row: Row, job: Job) -> EncodedRow:
    encoded = encode_row(job, load_row(job, row, job.vocabulary or Vocabulary()))
    count("rows_read")
    count("rows_encoded" if encoded.samples else f"rows_{encoded.listed[0].kind}")
    if encoded.samples and encoded.listed:
        count("rows_adjusted")
    return encoded
