"""Manifests whose cells have types: JSON Lines, Parquet, workbooks, pickles and DataFrames."""

import contextlib
import functools
import io
import itertools
import pickle
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from shardwright.errors import DataError, Reject, ShardwrightError, UsageError, as_utf8
from shardwright.manifest.columns import LABEL_COLUMNS, SPLIT_COLUMNS, column_name
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.runtime import limits
from shardwright.sources import blocks
from shardwright.sources.files import folder_of
from shardwright.sources.table import Source, Table, cell_text
from shardwright.sources.tables import grid
from shardwright.storage.text import measured, text_lines, unpacked

PICKLE_SUFFIXES = (".pkl", ".pickle")
_OBJECTS_EXAMINED = 1000


@contextlib.contextmanager
def reading(path: str, what: str) -> Iterator[None]:
    """Turns whatever a library raises for a damaged file into a `DataError`."""
    try:
        yield
    except (ShardwrightError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{path} cannot be read as {what} ({error}). Save it again.") from error


def has_object_on_each_line(head: bytes) -> bool:
    """ControlNet's `prompt.json`, and others, are JSON Lines under another suffix."""
    first, second, *_ = [*head.split(b"\n", 2), b""]
    return first.startswith(b"{") and first.rstrip().endswith(b"}") and second.startswith(b"{")


def json_lines(path: str, encoding: str) -> Table:
    def cut() -> Iterator[blocks.Block]:
        first = 1
        for block in blocks.of_lines(text_lines(path, encoding)):
            yield functools.partial(_json_rows, block, first)
            first += len(block)

    rows = _json_rows(text_lines(path, encoding), 1)
    return from_rows(path, blocks.Cuttable(rows, cut))


def _json_rows(lines: Iterable[str], first: int) -> Iterator[Row]:
    return (_json_row(number, line) for number, line in enumerate(lines, first) if line.strip())


def _json_row(number: int, line: str) -> Row:
    import json  # Unlike msgspec, it takes the NaN that Python programs write.

    try:
        return as_row(number, json.loads(line))
    except (ValueError, RecursionError) as error:
        return Row(str(number), {}, Reject("malformed_row", f"The line is not JSON: {error}."))


def json_array(path: str, data: bytes) -> Table:
    with reading(path, "JSON"):
        objects = msgspec.json.decode(data, type=list[Any])
    return from_rows(path, itertools.starmap(as_row, enumerate(objects, 1)))


def workbook(path: str, expected: grid.Expected) -> Table:
    """The first sheet that has a header we know, or else the first sheet."""
    import zipfile

    import openpyxl

    def lines(sheet: Any) -> Iterator[grid.Line]:
        sheet.reset_dimensions()  # Some programs state them wrongly.
        with reading(path, "a workbook"):
            for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                if number > limits.WORKBOOK_ROWS:
                    raise DataError(
                        f"{path} has a row numbered past {limits.WORKBOOK_ROWS:,}, which no "
                        "spreadsheet allows. Save it as CSV."
                    )
                yield number, [cell_text(cell) for cell in cells]

    with measured(path) as opened:
        file = io.BytesIO(opened.read())
    with reading(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.INFLATED_BYTES:
            raise DataError(f"{path} would inflate past the limit of 4 GiB. Save it as CSV.")
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    heads = ((s, list(itertools.islice(lines(s), grid.LINES_EXAMINED))) for s in sheets)
    sheet = next((sheet for sheet, head in heads if grid.best_header(head, expected)), sheets[0])
    table, _ = grid.to_table(path, lines(sheet), expected)
    if len(sheets) > 1:
        table.warnings.append(
            Notice(
                "sheets_unused",
                f"Of the {len(sheets)} sheets in {path}, only {sheet.title!r} was read.",
            )
        )
    return table


def unpickle(path: str, source: Source) -> Any:
    if not source.allow_pickle:
        raise UsageError(
            f"{path} is a pickle, and loading one runs whatever code its author put in it. "
            "If you trust the file, pass --allow-pickle."
        )
    with unpacked(path) as file, reading(path, "a pickle"):
        try:
            import pandas as pd
        except ImportError:
            try:
                return pickle.load(file)
            except ModuleNotFoundError as error:
                raise UsageError(f"{path} needs {error.name}. Install it with pip.") from error
        return pd.read_pickle(file)  # It also knows the frames of older pandas.


def pickled(path: str, source: Source) -> Table:
    held = unpickle(path, source)
    if not is_frame(held) and not isinstance(held, list):
        raise UsageError(
            f"{path} holds a {type(held).__name__}, not a DataFrame or a list of dicts."
        )
    rows = _frame_rows(held) if is_frame(held) else held
    return from_rows(path, itertools.starmap(as_row, enumerate(rows, 1)))


def rows_in_memory(source: Any) -> Iterator[dict[str, Any]]:
    """A DataFrame or a list of dicts, as a dict for each row."""
    for number, row in enumerate(_frame_rows(source) if is_frame(source) else source, 1):
        if not isinstance(row, Mapping):
            raise UsageError(f"Row {number} is a {type(row).__name__}. Give a dict for each row.")
        yield {str(name): value for name, value in row.items()}


def is_frame(value: object) -> bool:
    return hasattr(value, "itertuples")


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise UsageError("The DataFrame has two columns of one name. Rename one.")
    for cells in frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None):
        yield dict(zip(names, cells, strict=True))


def as_row(number: int, row: object) -> Row:
    if not isinstance(row, Mapping):
        return Row(str(number), {}, Reject("malformed_row", "The row is not an object."))
    cells: dict[str, str] = {}
    for key, value in row.items():
        name, text = as_utf8(column_name(str(key))), cell_text(value)
        if cells.setdefault(name, text) != text:
            raise UsageError(f"Row {number} has two columns named {name!r}. Rename one.")
    return Row(str(number), cells)


def from_rows(path: str, rows: Iterator[Row]) -> Table:
    table = Table([], blocks.through(_filled, rows), folder_of(path))
    head = table.peek(_OBJECTS_EXAMINED)
    table.columns = list(dict.fromkeys(name for row in head for name in row.cells))
    if not table.columns:
        why = next((f" Row {e.place}: {e.problem.detail}" for e in head if e.problem), "")
        raise DataError(f"{path} has no rows.{why}")
    absent = {*LABEL_COLUMNS, *SPLIT_COLUMNS} - set(table.columns)
    table.rows = blocks.through(functools.partial(_refusing, path, absent), table.rows)
    return table


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if row.problem or any(row.cells.values()))


def _refusing(path: str, absent: set[str], rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if late := absent.intersection(row.cells):
            raise DataError(
                f"{path}, row {row.place}: {min(late)!r} is in none of the first "
                f"{_OBJECTS_EXAMINED:,} rows. Add it to the first row, even if empty."
            )
        yield row
