"""The two kinds of work that planning gives: a shard to fill, and rows to list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from shardwright.manifest.rows import Row, RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.plan import ShardId


@dataclass
class ShardTask:
    """A shard's rows or, until the pieces are joined, those that one block has for it."""

    id: ShardId
    number: int
    """Counts the shards of all splits."""
    span: range
    """The positions of its samples."""
    packed_rows: list[bytes]
    indices: list[int]
    positions: list[int]
    vocabulary: Vocabulary
    """The part of the vocabulary that its rows need."""
    matches: dict[int, bytes]
    """Each row's packed `Match` by the row's index, if the job is an update."""
    kept_rows: int
    """The number of rows that the whole job keeps."""

    @classmethod
    def join(cls, pieces: Iterable["ShardTask"]) -> "ShardTask":
        """Returns the whole shard with its rows in order, however the pieces arrive."""
        rows, indices, positions = [], [], []
        numbers, aliases, matches = dict[str, int](), dict[str, str](), dict[int, bytes]()
        for piece in pieces:
            rows += piece.packed_rows
            indices += piece.indices
            positions += piece.positions
            numbers |= piece.vocabulary.numbers
            aliases |= piece.vocabulary.aliases
            matches |= piece.matches
        order = np.argsort(positions).tolist()
        return replace(
            piece,
            packed_rows=[rows[at] for at in order],
            indices=[indices[at] for at in order],
            positions=[positions[at] for at in order],
            vocabulary=Vocabulary(numbers, piece.vocabulary.classes, aliases).part(sorted(numbers)),
            matches=matches,
        )

    def rows(self) -> Iterator[Row]:
        """Yields the rows in order. One with several units comes once for each range of them."""
        for packed, index, position in zip(
            self.packed_rows, self.indices, self.positions, strict=True
        ):
            row = Row.unpack(packed)
            row.index, row.split = index, self.id.split
            if row.unit_count[0] == 1:
                yield row
            else:
                yield from _ranges(row, self.span.start - position, self.span.stop - position)


def _ranges(row: Row, start: int, stop: int) -> Iterator[Row]:
    """The row's last range has no end, so that a wrong count loses no unit."""
    total, together = row.unit_count
    start, stop = max(start, 0), min(stop, total)
    while start < stop:
        end = min(stop, (start // together + 1) * together)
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
