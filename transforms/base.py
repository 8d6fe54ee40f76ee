"""What our transforms share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import apache_beam as beam
import msgspec
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PBegin, PCollection

from shardwright import storage
from shardwright.planning.job import Job
from shardwright.planning.plan import LeftOut

In = TypeVar("In")
Out = TypeVar("Out")


class JobTransform(beam.PTransform[In, Out]):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job


def count(name: str, amount: int = 1) -> None:
    Metrics.counter("shardwright", name).inc(amount)


def count_left_out(left_out: LeftOut) -> None:
    for kind in ("rejected", "filtered"):
        count(f"rows_{kind}", left_out.count(kind))


def start(begin: PBegin) -> PCollection[bytes]:
    """One element, from which a step fans out, so that the graph is the same for any input."""
    knows_impulse = type(begin.pipeline.runner).__name__ != "DaskRunner"
    one: PCollection[bytes] = begin | (beam.Impulse() if knows_impulse else beam.Create([b""]))
    return one


def save_json(result: object, path: str) -> None:
    storage.write(path, msgspec.json.encode(result))


class Merge(beam.CombineFn):
    """Adds up values that have a `merge` method, starting from an empty one."""

    def __init__(self, empty: Callable[[], Any]) -> None:
        self._empty = empty

    def create_accumulator(self) -> Any:
        return self._empty()

    def add_input(self, accumulator: Any, element: Any) -> Any:
        return accumulator.merge(element)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return functools.reduce(self.add_input, accumulators, self._empty())

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator
