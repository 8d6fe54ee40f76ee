"""CSV, TSV and other text with a separator, streamed."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardwright import storage
from shardwright.errors import DataError
from shardwright.manifest import spreadsheet
from shardwright.manifest.rows import Row
from shardwright.runtime import limits
from shardwright.sources import blocks
from shardwright.sources.table import Table
from shardwright.sources.tables import grid
from shardwright.storage.text import text_lines

_NEEDS_CARE = re.compile(r"[\s']").search
_SEPARATORS = (",", "\t", ";", "|")


def read(path: str, encoding: str, expected: grid.Expected) -> Table:
    separator, lines = _separated(path, encoding, expected, (*_SEPARATORS, " "))
    table, header = grid.to_table(path, lines, expected)

    def cut() -> Iterator[blocks.Block]:
        lines, first = text_lines(path, encoding), 1
        for block in blocks.of_lines(lines):
            _end_last_row(block, lines, separator)
            yield functools.partial(_rows_of, path, "".join(block), first, separator, header)
            first += len(block)

    if separator != " ":
        table.rows = blocks.Cuttable(table.rows, cut)
    if separator == ";":
        table.rows = blocks.through(_with_decimal_comma, table.rows)
    return table


def _end_last_row(block: list[str], rest: Iterator[str], separator: str) -> None:
    """A quoted cell may hold line ends, so the block takes more lines until its last row ends."""

    def lines() -> Iterator[str]:
        yield from block
        for line in rest:
            block.append(line)
            yield line

    if any('"' in line for line in block):
        reader = _reader(lines(), separator)
        with contextlib.suppress(csv.Error):  # The block's own worker will say.
            next((None for _ in reader if reader.line_num == len(block)), None)


def _rows_of(
    path: str, text: str, first: int, separator: str, header: grid.Header
) -> Iterator[Row]:
    return header.rows(_parse(path, io.StringIO(text, newline=""), separator, first))


def _with_decimal_comma(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        row.decimal_comma = True
        yield row


def rows(path: str, encoding: str, expected: grid.Expected) -> Iterator[grid.Line]:
    """Yields the lines as cells. Unlike `read`, it never takes a space for the separator."""
    return _separated(path, encoding, expected, _SEPARATORS)[1]


def _separated(
    path: str, encoding: str, expected: grid.Expected, candidates: tuple[str, ...]
) -> tuple[str, Iterator[grid.Line]]:
    lines = text_lines(path, encoding)
    head: list[str] = []
    filled = 0
    while filled < grid.LINES_EXAMINED and len(head) < 10_000 and (line := next(lines, None)):
        head.append(line)
        filled += bool(line.strip(" \t\r\n,;|"))
    urls = [line.strip() for line in head if line.strip()]
    if (
        all(map(storage.is_url, urls))
        and len({url.count(",") for url in urls}) > 1
        and not expected.given
    ):
        candidates = ("\t",)  # Addresses may hold commas.
    separator = max(candidates, key=lambda candidate: _fit(head, candidate, expected))
    parsed = _parse(path, itertools.chain(head, lines), separator)
    if separator == " " and expected.given:
        parsed = _with_spaced_paths(parsed, len(expected.given))
    return separator, parsed


def _reader(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MANIFEST_ROW_CHARACTERS))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _parse(path: str, lines: Iterable[str], separator: str, first: int = 1) -> Iterator[grid.Line]:
    reader, number = _reader(lines, separator), first
    try:
        for cells in reader:
            if separator == " " and cells and not cells[-1]:
                cells.pop()  # The line ends in a space.
            if _NEEDS_CARE("".join(cells)):
                cells = [spreadsheet.unguarded(cell.strip()) for cell in cells]
            yield number, cells
            number = reader.line_num + first
    except csv.Error as error:
        raise DataError(
            f"{path}, row {number}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from error


def _fit(head: list[str], separator: str, expected: grid.Expected) -> tuple[int, ...]:
    """How well a separator explains the first lines. Higher is better."""
    lines: list[grid.Line] = []
    with contextlib.suppress(DataError):
        lines.extend(line for line in _parse("", head, separator) if any(line[1]))
    if not lines:
        return (0,)
    width = grid.usual_width(lines)
    even = sum(len(cells) == width for _, cells in lines) if width > 1 else 0
    if expected.given:
        fitting = sum(len(cells) == len(expected.given) for _, cells in lines)
        return (1, fitting > 0 and separator != " ", fitting, even)
    known, at = grid.best_header(lines, expected) or (0, 0)
    if separator == " " and known:  # Only a header of nothing but known names is split at spaces.
        known = known if known == len(lines[at][1]) > 1 else 0
    if known:
        return (1, known, sum(len(cells) == len(lines[at][1]) for _, cells in lines[at:]), even)
    return (1, 0, separator != " " and even > 0, even)


def _with_spaced_paths(lines: Iterable[grid.Line], width: int) -> Iterator[grid.Line]:
    """Joins spare cells to the path, since the spaces in `my cat.jpg 3` belong to it."""
    for number, parts in lines:
        cells = list(filter(None, parts))
        spare = max(0, len(cells) - width) if not grid.names_file(cells[:1]) else 0
        yield number, [" ".join(cells[: spare + 1]), *cells[spare + 1 :]]
