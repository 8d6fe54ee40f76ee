"""The two kinds of work that planning gives: a shard to fill, and rows to list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from shardwright.manifest.rows import Row, RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.packed import PackedRows
from shardwright.planning.plan import ShardId
from shardwright.runtime.dtypes import Array


@dataclass
class ShardHeader:
    """All that the deciding step knows of one shard."""

    id: ShardId
    number: int
    """Counts the shards of all splits."""
    span: range
    """The positions of its samples."""
    vocabulary: Vocabulary
    """The part of the vocabulary that its rows need."""
    kept_rows: int
    """The number of rows that the whole job keeps."""


@dataclass
class ShardPiece:
    """The rows that one block has for one bundle of shards."""

    packed: PackedRows
    indices: Array
    positions: Array


@dataclass
class ShardTask(ShardHeader, ShardPiece):
    """A shard with all its rows in order."""

    def rows(self) -> Iterator[Row]:
        """Yields the rows in order. One with several units comes once for each range of them."""
        for packed, index, position in zip(
            self.packed.rows, self.indices.tolist(), self.positions.tolist(), strict=True
        ):
            row = Row.unpack(packed)
            row.index, row.split = index, self.id.split
            if not row.unit_count or row.unit_count.total == 1:
                yield row
            else:
                yield from _ranges(row, self.span.start - position, self.span.stop - position)


def join_bundle(parts: Iterable[ShardHeader | ShardPiece]) -> Iterator[ShardTask]:
    """Takes the headers and the pieces of one bundle, in any order, and yields its shards."""
    listed = list(parts)
    headers = [part for part in listed if isinstance(part, ShardHeader)]
    pieces = [part for part in listed if isinstance(part, ShardPiece)]
    packed = PackedRows.concatenate([piece.packed for piece in pieces])
    indices = np.concatenate([piece.indices for piece in pieces])
    positions = np.concatenate([piece.positions for piece in pieces])
    del listed, pieces
    order = np.argsort(positions)
    ascending = positions[order]
    for header in sorted(headers, key=lambda header: header.number):
        own = order[rows_in(header.span, ascending)]
        yield ShardTask(packed.take(own), indices[own], positions[own], **vars(header))


def rows_in(span: range, positions: Array) -> slice:
    """Returns which rows have samples in a span, given where each starts, in order.

    The first may have started before it.
    """
    start, stop = np.array([span.start, span.stop], positions.dtype)  # Or all would be converted.
    return slice(positions.searchsorted(start, "right") - 1, positions.searchsorted(stop))


def _ranges(row: Row, start: int, stop: int) -> Iterator[Row]:
    """Yields the row once for each range. Its last has no end, so a wrong count loses no unit."""
    assert row.unit_count
    total = row.unit_count.total
    start, stop = max(start, 0), min(stop, total)
    while start < stop:
        end = min(stop, row.unit_count.range_end(start))
        yield msgspec.structs.replace(row, first_unit=start, end_unit=end if end < total else None)
        start = end


@dataclass
class IssueBatch:
    """The issues of some rows, on their way to the lists."""

    number: int
    """The number of the block or the shard that they come from."""
    issues: list[RowIssue] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    partly_written: set[int] = field(default_factory=set)
    """The indices of rows of which that shard holds some units."""


Task = ShardTask | IssueBatch
