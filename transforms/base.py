"""The base of our transforms: the step that calls a plain function, and the counters."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import apache_beam as beam
import msgspec
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.typehints.decorators import IOTypeHints

from shardwright import storage
from shardwright.job import model
from shardwright.job.model import Job
from shardwright.job.resources import JobFile, Resources
from shardwright.manifest.rows import IssueCounts
from shardwright.output.batches import SampleBatch

In = TypeVar("In")
Out = TypeVar("Out")


class Context(Protocol):
    """The first argument of each function in a graph: a job, or the checker of a dataset."""

    @property
    def resources(self) -> Resources: ...


class Transform(beam.PTransform[In, Out]):
    def default_type_hints(self) -> IOTypeHints:
        """The annotations of `expand` are for mypy. Beam is told each step's type by `Step`."""
        return IOTypeHints.empty()


class JobTransform(Transform[In, Out]):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job


class ContextDoFn(beam.DoFn):
    """Gives a worker the launcher's settings, and `self.context`, before each bundle."""

    def __init__(self, context: Context) -> None:
        self._resources = context.resources
        self._source: Context | JobFile = context.resources.job_file or context

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def start_bundle(self) -> None:
        self._resources.install()
        source = self._source
        self.context: Any = model.load(source) if isinstance(source, JobFile) else source


class Element:
    """Stands, in type hints, for any of our values that passes between two fused steps."""


class _ElementCoder(beam.coders.Coder):
    def encode(self, value: object) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> object:
        return pickle.loads(encoded)

    def estimate_size(self, value: object) -> int:
        # Beam samples sizes by encoding, which would copy a record of hundreds of megabytes.
        return sum(map(len, value.records)) if isinstance(value, SampleBatch) else 0


class Step(Transform[PCollection[Any], PCollection[Any]]):
    """Runs a DoFn. `output` is the type of its results, by which Beam chooses their coder."""

    def __init__(self, work: ContextDoFn, output: Any = Element) -> None:
        super().__init__()
        self._work, self._output = work, output

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        beam.coders.registry.register_coder(Element, _ElementCoder)
        results: PCollection[Any] = elements | "Run" >> beam.ParDo(self._work)
        results.element_type = self._output  # Beam ignores a hint where its checks are off.
        return results


def flat_map(
    context: Context, function: Callable[[Any, Any], Iterable[Any]], output: Any = Element
) -> Step:
    """Works as `beam.FlatMap` does, with a function of the context and the element."""
    return Step(_FlatMap(context, function), output)


class _FlatMap(ContextDoFn):
    def __init__(self, context: Context, function: Callable[[Any, Any], Iterable[Any]]) -> None:
        super().__init__(context)
        self._function = function

    def process(self, element: Any) -> Iterator[Any]:
        yield from self._function(self.context, element)


def count(name: str, amount: int = 1) -> None:
    Metrics.counter("shardwright", name).inc(amount)


def count_left_out(issues: IssueCounts) -> None:
    for kind in ("rejected", "filtered"):
        count(f"rows_{kind}", issues.count(kind))


def start(begin: PBegin) -> PCollection[bytes]:
    """Gives one element for a step to fan out from, so that the graph is the same for any input."""
    knows_impulse = type(begin.pipeline.runner).__name__ != "DaskRunner"
    one: PCollection[bytes] = begin | (beam.Impulse() if knows_impulse else beam.Create([b""]))
    return one


def save_json(result: object, path: str) -> None:
    storage.write(path, msgspec.json.encode(result))
