"""Cuts a manifest into blocks of rows that can be parsed on other workers."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from shardwright import storage
from shardwright.manifest.rows import Row
from shardwright.runtime import parallel

Block = Callable[[], Iterable[Row]]
"""It can be pickled."""

ROWS = 100_000
CHARACTERS = 16 << 20
_PACKING = 4


@dataclass
class Cuttable(Iterator[Row]):
    """Rows that can also be had in blocks. Whatever wraps them hides that, as it must."""

    rows: Iterator[Row]
    blocks: Callable[[], Iterator[Block]]
    paths: list[str]

    def __iter__(self) -> Iterator[Row]:
        return self.rows

    def __next__(self) -> Row:
        return next(self.rows)


def of(rows: Iterator[Row]) -> Iterator[Block]:
    """Rows that cannot be cut are parsed here."""
    if isinstance(rows, Cuttable):
        return rows.blocks()
    return (functools.partial(iter, chunk) for chunk in parallel.chunked(rows, ROWS))


def through(change: Callable[[Iterable[Row]], Iterator[Row]], rows: Iterator[Row]) -> Iterator[Row]:
    """`change` treats each row alone, and can be pickled."""
    if not isinstance(rows, Cuttable):
        return change(rows)
    return Cuttable(
        change(rows),
        lambda: (functools.partial(_changed, change, block) for block in rows.blocks()),
        rows.paths,
    )


def _changed(change: Callable[[Iterable[Row]], Iterator[Row]], block: Block) -> Iterator[Row]:
    return change(block())


def of_lines(lines: Iterator[str]) -> Iterator[list[str]]:
    block, size = list[str](), 0
    for line in lines:
        block.append(line)
        if (size := size + len(line)) > CHARACTERS or len(block) == ROWS:
            yield block
            block, size = [], 0
    if block:
        yield block


def text_bytes(rows: Iterator[Row]) -> int:
    """Roughly, judged by the first file. It is 0 for rows that cannot be cut."""
    if not isinstance(rows, Cuttable):
        return 0
    first = rows.paths[0]
    is_packed = first.lower().endswith((".gz", ".xz", ".bz2", ".parquet", ".pq"))
    return storage.at(first).size(first) * len(rows.paths) * (_PACKING if is_packed else 1)
