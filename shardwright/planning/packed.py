"""Rows as bytes, so that the planner moves them without reading them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.runtime.dtypes import Array


@dataclass
class ByteStrings:
    """Many short strings of bytes in one buffer, which is pickled as quickly as it is copied."""

    data: bytes
    bounds: Array
    """The offset at which each string starts, and then the end of the last."""

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "ByteStrings":
        return cls(b"".join(strings), np.cumsum([0, *map(len, strings)]))

    @classmethod
    def concatenate(cls, parts: Sequence["ByteStrings"]) -> "ByteStrings":
        sizes = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return cls(b"".join(part.data for part in parts), np.cumsum(sizes))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[start:end] for start, end in itertools.pairwise(self.bounds.tolist()))

    def take(self, places: Array) -> "ByteStrings":
        spans = zip(self.bounds[places].tolist(), self.bounds[places + 1].tolist(), strict=True)
        return self.of([self.data[start:end] for start, end in spans])


@dataclass
class PackedRows:
    rows: ByteStrings
    matches: ByteStrings
    """Each row's packed `Match`. It is empty unless the job is an update."""

    @classmethod
    def of(cls, rows: Iterable[bytes], matches: Iterable[bytes] = ()) -> "PackedRows":
        return cls(ByteStrings.of(list(rows)), ByteStrings.of(list(matches)))

    @classmethod
    def concatenate(cls, parts: Sequence["PackedRows"]) -> "PackedRows":
        rows = ByteStrings.concatenate([part.rows for part in parts])
        return cls(rows, ByteStrings.concatenate([part.matches for part in parts]))

    def take(self, places: Array) -> "PackedRows":
        matches = self.matches.take(places) if self.matches else self.matches
        return PackedRows(self.rows.take(places), matches)
