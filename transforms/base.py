"""What our transforms share."""

from typing import TypeVar

import apache_beam as beam
import msgspec
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PBegin, PCollection

from shardwright import storage
from shardwright.manifest.rows import ListedRow
from shardwright.planning.job import Job

In = TypeVar("In")
Out = TypeVar("Out")


class JobTransform(beam.PTransform[In, Out]):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job


def count(name: str, amount: int = 1) -> None:
    Metrics.counter("shardwright", name).inc(amount)


def count_left_out(listed: list[ListedRow]) -> None:
    for kind in ("rejected", "filtered"):
        count(f"rows_{kind}", sum(line.kind == kind for line in listed))


def start(begin: PBegin) -> PCollection[bytes]:
    """One element, from which a step fans out, so that the graph is the same for any input."""
    knows_impulse = type(begin.pipeline.runner).__name__ != "DaskRunner"
    one: PCollection[bytes] = begin | (beam.Impulse() if knows_impulse else beam.Create([b""]))
    return one


def save_json(result: object, path: str) -> None:
    storage.write(path, msgspec.json.encode(result))
