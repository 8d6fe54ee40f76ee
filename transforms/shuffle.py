"""The one way in which values change workers.

It hides that values are packed, that locally they wait in files, and that Beam's runner for Dask
has neither side inputs, nor second outputs, nor a join.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam import typehints
from apache_beam.pvalue import PCollection

from shardwright.storage import spill
from shardwright.storage.spill import Packed
from shardwright.transforms.base import Context, ContextDoFn, Element, Step, Transform, flat_map

_PASSING_THROUGH = -1
_PackedGroup = tuple[int, Iterable[tuple[int, Packed]]]


class PassThrough(NamedTuple):
    """A value that comes out of a shuffle as it went in, without being grouped."""

    value: Any


Keyed = tuple[int, Any] | PassThrough
Send = Callable[[Any, Any], Iterable[Keyed]]
"""Takes the context and an element, and gives values with their keys."""
Receive = Callable[..., Iterable[Any]]
"""Takes the context, a key, and for each side that key's values, in any order."""


class Shuffle(Transform[PCollection[Any], PCollection[Any]]):
    """Groups what `send` makes of the elements by key, and calls `receive` with each group.

    `output` is the type of the results, if they leave our own transforms.
    """

    def __init__(
        self, context: Context, send: Send, receive: Receive, output: Any = Element
    ) -> None:
        super().__init__()
        self._context, self._send, self._receive, self._output = context, send, receive, output

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        packed = elements | "Send" >> _sending(self._context, self._send, 0)
        return _received(packed, self._context, self._receive, 1, self._output)


class Join(Transform[tuple[PCollection[Any], ...], PCollection[Any]]):
    """Shuffles several collections together, each with its own function in `sends`."""

    def __init__(self, context: Context, sends: tuple[Send, ...], receive: Receive) -> None:
        super().__init__()
        self._context, self._sends, self._receive = context, sends, receive

    def expand(self, sides: tuple[PCollection[Any], ...]) -> PCollection[Any]:
        packed = tuple(
            elements | f"Send{side}" >> _sending(self._context, send, side)
            for side, (elements, send) in enumerate(zip(sides, self._sends, strict=True))
        )
        return _received(packed | beam.Flatten(), self._context, self._receive, len(sides))


def as_keyed(_: Context, element: Keyed) -> list[Keyed]:
    """Sends an element that has its key already."""
    return [element]


def to_one_worker(_: Context, element: Any) -> list[Keyed]:
    """Sends all elements under one key."""
    return [(0, element)]


def _sending(context: Context, send: Send, side: int) -> beam.PTransform[Any, Any]:
    return Step(_Send(context, send, side), typehints.KV[int, Any])


def _received(
    packed: PCollection[Any], context: Context, receive: Receive, sides: int, output: Any = Element
) -> PCollection[Any]:
    unpack = functools.partial(_unpack, receive, sides)
    results: PCollection[Any] = (
        packed | beam.GroupByKey() | "Receive" >> flat_map(context, unpack, output)
    )
    return results


class _Send(ContextDoFn):
    def __init__(self, context: Context, send: Send, side: int) -> None:
        super().__init__(context)
        self._send, self._side, self._passed = send, side, 0

    def process(self, element: Any) -> Iterator[tuple[int, Any]]:
        folder = self._resources.spill_folder
        for keyed in self._send(self.context, element):
            if isinstance(keyed, PassThrough):
                self._passed += 1  # Any key will do, as long as they spread over the workers.
                yield self._passed, (_PASSING_THROUGH, spill.pack(keyed.value, folder))
            else:
                yield keyed[0], (self._side, spill.pack(keyed[1], folder))


def _unpack(receive: Receive, sides: int, context: Context, group: _PackedGroup) -> Iterator[Any]:
    key, values = group

    def of_side(wanted: int) -> Iterator[Any]:
        return (spill.unpack(packed) for side, packed in values if side == wanted)

    yield from of_side(_PASSING_THROUGH)
    if any(side != _PASSING_THROUGH for side, _ in values):
        yield from receive(context, key, *map(of_side, range(sides)))
