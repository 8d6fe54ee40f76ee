"""Cuts a manifest into blocks of rows that can be parsed on other workers."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from shardwright.manifest.rows import Row, Rows
from shardwright.runtime import parallel

Block = Callable[[], Iterable[Row]]
"""A function that gives some rows, and can be pickled."""

ROWS = 100_000
CHARACTERS = 16 << 20
PARSED_ROWS = 10_000
"""The size of a block of rows that cannot be cut. Each such row may hold many outlines."""


@dataclass
class Cuttable(Iterator[Row]):
    """Rows that can also be had in blocks. Whatever wraps them hides that, as it must."""

    rows: Iterator[Row]
    blocks: Callable[[], Iterator[Block]]

    def __iter__(self) -> Iterator[Row]:
        return self.rows

    def __next__(self) -> Row:
        return next(self.rows)


def of(rows: Iterator[Row]) -> Iterator[Block]:
    """Returns the rows in blocks. Those that cannot be cut are parsed here."""
    if isinstance(rows, Cuttable):
        return rows.blocks()
    return (functools.partial(iter, Rows(chunk)) for chunk in parallel.chunked(rows, PARSED_ROWS))


def through(change: Callable[[Iterable[Row]], Iterator[Row]], rows: Iterator[Row]) -> Iterator[Row]:
    """`change` treats each row alone, and can be pickled."""
    if not isinstance(rows, Cuttable):
        return change(rows)
    return Cuttable(
        change(rows),
        lambda: (functools.partial(_changed, change, block) for block in rows.blocks()),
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
