"""Turns a table with a row for each object into one with a row for each image."""

import posixpath
from collections.abc import Callable

from shardwright.errors import Reject
from shardwright.manifest.columns import SPLIT_COLUMNS, Columns, fill
from shardwright.manifest.rows import Annotation, Row
from shardwright.manifest.split_names import split_name
from shardwright.sources.table import Table
from shardwright.web import urls


def split_column(columns: Columns, given: str | None) -> str:
    return given or next(filter(columns.has, SPLIT_COLUMNS), "split")


def by_image(
    table: Table, image: str, split: str, add: Callable[[Row, Annotation], Annotation]
) -> list[Row]:
    """Returns a row for each image, with the objects of all the table's rows that name it.

    One faulty row rejects its image, which would otherwise lack an object.
    """
    images: dict[tuple[str, str], Row] = {}
    if image in table.embedded:  # Each row has a copy of it, so only an id tells.
        image = next(filter(table.columns.__contains__, ("image_id", "id")), image)
    for row in table.rows:
        path = row.place
        try:
            path = _file_named(fill(image, row.cells)) or path
            own = Row(
                row.place, row.cells, folder=row.folder, id=row.id, decimal_comma=row.decimal_comma
            )
            first = images.setdefault((row.folder, path), own)
            if len({split_name(fill(split, one.cells)) for one in (first, row)}) > 1:
                raise Reject("bad_cell", f"Row {row.place} puts the image in another split.")
            if row.problem:
                raise Reject(row.problem.reason, f"row {row.place}: {row.problem.detail}")
            first.annotation = add(row, first.annotation or Annotation([]))
        except Reject as reject:
            first = images.setdefault((row.folder, path), row)
            first.problem = first.problem or reject
    return list(images.values())


def _file_named(written: str) -> str:
    """Two spellings of one path name one file. A server may tell any two spellings apart."""
    if "://" in written or urls.is_address(written):
        return urls.identity(written)
    return written and posixpath.normpath(written.replace("\\", "/"))
